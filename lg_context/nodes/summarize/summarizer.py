"""Having a model write one summary: from the cached prompt, or from plain text in chunks."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphBubbleUp

from lg_context.flow import Flow, Request, call, together, within
from lg_context.models import name_of, unstreamed, with_tools
from lg_context.window.bills import bill_of
from lg_context.window.compaction import summary
from lg_context.window.compaction.summary import Utterance
from lg_context.window.placeholders import clip, fill
from lg_context.window.prices import Tokens
from lg_context.window.providers.errors import is_too_long
from lg_context.window.tokens.counter import PER_MESSAGE
from lg_context.window.usage import added

SMALLEST_CHUNK, SMALLEST_SUMMARY = 200, 40  # In fewer tokens, nothing useful can be read or said.
ASKED = 2 / 3  # Models overrun the length that they are given, so they are asked for less.
WORDS_A_TOKEN = 3 / 4
AT_ONCE = 8  # More calls side by side than this would risk a provider's rate limit.


@dataclass
class Summarizer:
    """Writes one summary, and keeps count of what that cost. It sends no event of its own."""

    model: Runnable[Any, Any]
    prompt: str
    focus: str | None
    tokens: int
    """The most that the summary may take."""
    chunk_tokens: int
    timeout: float
    count: Callable[[str], int]
    config: RunnableConfig
    loop: asyncio.AbstractEventLoop | None = None
    """In the background of an async run, its event loop, for a model that has no sync form."""
    error: str | None = None
    """Why there is no summary. Once it is set, from any thread, no further call is made."""
    costs: list[dict[str, Any]] = field(default_factory=list)

    @property
    def figures(self) -> dict[str, Any]:
        totals = added({}, summarizer_failures=int(bool(self.error)))
        return reduce(lambda so_far, cost: added(so_far, **cost), self.costs, totals)

    def question(self, conversation: str) -> str:
        words = int(WORDS_A_TOKEN * max(SMALLEST_SUMMARY, ASKED * self.tokens))
        text = fill(self.prompt, {"messages": conversation, "words": str(words)})
        return text + (summary.FOCUS.format(self.focus) if self.focus else "")

    def from_prompt(
        self, prompt: list[BaseMessage], tools: list[Any], tokens: int
    ) -> Flow[str | None]:
        """The summary of a prompt of so many tokens that ends in our question.

        If the model fails at this, as by calling a tool, it may still manage the plain text.
        """
        try:
            # The tools open the cached prefix, so they are sent although none is to be called.
            model = with_tools(self.model, tools) if tools else self.model
            notes = yield from self._ask(model, prompt, summarizer_cached_tokens=tokens)
        except GraphBubbleUp:
            raise
        except Exception:
            return None
        return notes if self.count(notes) <= self.tokens else (yield from self.of([("", notes)]))

    def of(self, said: list[Utterance]) -> Flow[str | None]:
        """One summary of all that was said, or None if the model failed at any part of it."""
        while True:
            notes = yield from self._read(said)
            if self.error:
                return None
            if (size := self.count(notes)) <= self.tokens:
                return notes
            if 2 * len(notes) > sum(len(text) for _, text in said):
                # This model does not condense, so another round would be waste.
                return clip(notes, int(ASKED * len(notes) * self.tokens / size))
            said = [("", notes)]

    def _read(self, said: list[Utterance]) -> Flow[str]:
        chunks = dict(enumerate(summary.chunks(said, self.chunk_tokens, self.count)))
        notes, waiting = [""] * len(chunks), iter(chunks.items())

        def work() -> Flow[None]:
            for at, chunk in waiting:
                if not self.error:
                    notes[at] = yield from self._notes_on(chunk)

        workers = [work() for _ in range(min(AT_ONCE, len(chunks)))]
        yield from (workers[0] if len(workers) == 1 else _all(workers))
        return "\n".join(notes)

    def _notes_on(self, chunk: list[Utterance]) -> Flow[str]:
        text = self.question("\n".join(map(summary.line, chunk)))
        size = self.count(self.prompt) + sum(self.count(said) + PER_MESSAGE for _, said in chunk)
        try:
            prompt: list[BaseMessage] = [HumanMessage(text)]
            return (yield from self._ask(self.model, prompt, summarizer_input_tokens=size))
        except GraphBubbleUp:
            raise
        except Exception as error:
            if is_too_long(error) and (size := size - self.count(self.prompt)) > 2 * SMALLEST_CHUNK:
                self.chunk_tokens = min(self.chunk_tokens, size // 2)
                return (yield from self._read(chunk))
            # Only the error's type is kept, since its text may quote the conversation.
            self.error = str(error) if isinstance(error, UnusableError) else type(error).__name__
            return ""

    def _ask(self, model: Any, prompt: list[BaseMessage], **estimate: int) -> Flow[str]:
        config = unstreamed(self.config) | {"run_name": "summarizer"}
        request = call(model, "invoke", prompt, config)
        reply = yield within(self.timeout, _or_on(self.loop, request) if self.loop else request)
        notes, usage = summary.notes_in(reply), getattr(reply, "usage_metadata", None) or {}
        if read := usage.get("input_tokens"):
            cached = usage.get("input_token_details", {}).get("cache_read") or 0
            estimate = {
                "summarizer_input_tokens": read - cached,
                "summarizer_cached_tokens": cached,
            }
        written = usage.get("output_tokens") or self.count(notes)
        cached = estimate.get("summarizer_cached_tokens", 0)
        ours = Tokens(sum(estimate.values()), cached, 0, written)
        bill = bill_of(reply, "summarizer", name_of(self.model), ours)
        figures = {"summarizer_calls": 1, "summarizer_output_tokens": written, "bills": bill}
        self.costs.append(figures | estimate)
        if fault := summary.fault_of(reply):
            raise UnusableError(fault)
        return notes


class UnusableError(Exception):
    """The summarizer answered, but with no summary. The message names the kind of answer."""


def _all(flows: list[Flow[None]]) -> Flow[None]:
    yield together(flows)


def _or_on(loop: asyncio.AbstractEventLoop, request: Request) -> Request:
    """The request, which is made async on this loop if the model says that it has no sync form."""

    async def on_loop() -> Any:
        return await request.ado()

    def do() -> Any:
        try:
            return request.do()
        except (NotImplementedError, TypeError, ValueError):
            return asyncio.run_coroutine_threadsafe(on_loop(), loop).result()

    return request._replace(do=do)
