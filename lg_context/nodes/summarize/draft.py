"""What a summarizer is given to read, and what its summary is then to replace."""

from dataclasses import dataclass
from functools import partial

from langchain_core.messages import BaseMessage

from lg_context.flow import Flow
from lg_context.nodes.client import rendered
from lg_context.nodes.summarize.summarizer import Summarizer
from lg_context.provenance import Derived
from lg_context.window.compaction import memory, summary
from lg_context.window.providers.tool_loading import to_bind, way_for
from lg_context.window.steps import Step, total
from lg_context.window.window import Window


@dataclass(frozen=True)
class Draft:
    """A summary that is yet to be written. It holds no message, so it may outlive its run."""

    record: Derived
    """The summary without its text. Its checksum tells if a source has changed meanwhile."""
    follows: str | None
    """The id of the summary so far, which this one includes."""
    leaving: frozenset[str | None]
    """The id of the first message of each step that it replaces."""
    writer: Summarizer


def draft_of(
    window: Window,
    leaving: list[Step],
    unread: list[BaseMessage],
    writer: Summarizer,
    *,
    shares_cache: bool,
) -> tuple[Draft, Flow[str | None]]:
    """The draft, and the flow that writes its text.

    A summarizer that `shares_cache` with the agent reads the start of the agent's own prompt, at
    the price of cached tokens. Any other reads what is leaving as plain text.
    """
    old, read = window.summary, unread
    said = [("", old["text"] or "")] if old else []
    said += summary.utterances(window, read)
    from_prompt = None
    if shares_cache and memory.is_in_prompt(window, leaving):
        question = writer.question(summary.ABOVE)
        start = window.ending_with(leaving[-1].end, question)
        tokens = window.tokens - total(window.steps) + total(start.steps)
        if tokens + writer.count(question) <= window.limit:
            way = way_for(window, writer.model)
            prompt = rendered(start, writer.model, way, cache_breakpoints=True)
            from_prompt = partial(
                writer.from_prompt, prompt, list(to_bind(window, way).values()), tokens
            )
            # It also sees what stays, such as pinned messages, so those are sources too.
            read = list(window.messages[: leaving[-1].end])

    def write() -> Flow[str | None]:
        text = (yield from from_prompt()) if from_prompt else None
        return text or (yield from writer.of(said))

    firsts = frozenset(step.shown[0].id for step in leaving)
    follows = old["lg_context_derived"] if old else None
    return Draft(memory.record(window, "", read), follows, firsts, writer), write()
