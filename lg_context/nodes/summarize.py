"""Replacing old messages with a summary and a ledger of their identifiers."""

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from lg_context.flow import Flow, call
from lg_context.models import Model, load_model, setting
from lg_context.nodes.editor import Editor, parents, reported
from lg_context.nodes.summarizer import SMALLEST_CHUNK, Summarizer
from lg_context.provenance import OURS, Derived, derive
from lg_context.upstream.config import checkpointer_of
from lg_context.window.budget import Budget
from lg_context.window.compaction import cuts, ledger, summary
from lg_context.window.compaction.extract import passages_of
from lg_context.window.compaction.fit import shorten_oversized
from lg_context.window.options import (
    Size,
    Trigger,
    optional_number,
    parse_size,
    parse_trigger,
    seconds,
)
from lg_context.window.steps import Step
from lg_context.window.window import Window

OF_ITS_WINDOW = 0.75  # A chunk leaves a quarter of the summarizer's window for its reply.


class Summarize(Editor):
    """Summarizes old messages, rarely and in large batches.

    Args:
        model: Writes the summaries. With none, or when it fails, they are extractive.
        budget: By default, that of `model`'s profile.
        trigger: `("tokens", n)`, `("messages", n)` or `("fraction", f)`. A list means any of
            them, and a dict all. A prompt over its budget always triggers.
        keep: How much recent history stays word for word.
        prompt: Must hold `{messages}`, and may hold `{words}`, the length wanted.
        summary_tokens: The most that the summary may take; past that it is folded.
        ledger_tokens: The size of the list of identifiers that left the prompt; 0 for none.
        chunk_tokens: The most that `model` reads at once. By default, from its profile.
        timeout: Seconds to wait for each call of `model`.
        persist: Delete what is summarized from the messages, instead of writing a plan.
    """

    name = "summarize"

    def __init__(
        self,
        model: Model | None = None,
        budget: Budget | None = None,
        *,
        trigger: Trigger | None = None,
        keep: Size | None = None,
        prompt: str = summary.PROMPT,
        summary_tokens: int | None = None,
        ledger_tokens: int | None = None,
        chunk_tokens: int | None = None,
        timeout: float = 120,
        persist: bool = False,
        messages_key: str = "messages",
    ) -> None:
        if isinstance(model, Budget):
            raise TypeError("The model comes first. With none, write Summarize(None, budget).")
        self.model = None if model is None else load_model(model)
        super().__init__(
            Budget(model=self.model) if budget is None else budget, messages_key, persist
        )
        if not isinstance(prompt, str) or "{messages}" not in prompt:
            raise ValueError("prompt must be a string that holds {messages}, where they are put.")
        self.trigger = None if trigger is None else parse_trigger(trigger)
        self.keep = None if keep is None else parse_size("keep", keep)
        self.prompt, self.timeout = prompt, seconds(timeout)
        self.summary_tokens = optional_number("summary_tokens", summary_tokens, least=1)
        self.ledger_tokens = optional_number("ledger_tokens", ledger_tokens)
        self.chunk_tokens = optional_number("chunk_tokens", chunk_tokens, least=SMALLEST_CHUNK)

    def due(self, window: Window) -> bool:
        return window.needs_rebuild or bool(cuts.to_summarize(window, self.trigger, self.keep))

    def edit(self, window: Window, config: RunnableConfig) -> Flow[Window]:
        if window.tokens > window.limit:
            window = reported(self.name, "shortened", window, shorten_oversized(window))
        leaving = cuts.to_summarize(window, self.trigger, self.keep)
        if not leaving and not window.needs_rebuild:
            return window
        if not self.persist:
            yield from _check_kept(window, leaving, config)
        unread = self._unread(window, leaving)
        writer = self._writer(window, config)
        written = yield from self._summary(window, unread, writer)
        if self.persist and writer.failed and window.tokens <= window.limit:
            # While the prompt fits, wait for the model to recover before deleting anything.
            return window
        gone = {step.start for step in leaving}
        staying = [m for step in window.history if step.start not in gone for m in step.shown]
        identifiers = ledger.updated(
            window, unread, staying, ledger.allowance(window, self.ledger_tokens)
        )
        after = window.without(leaving, summary=written, ledger=identifiers, squeezed=None)
        return reported(self.name, "summarized", window, after, summaries=1, **writer.figures)

    def _unread(self, window: Window, leaving: list[Step]) -> list[BaseMessage]:
        """What is leaving, and whatever left earlier that no summary covers."""
        covered = set(window.summary["sources"] if window.summary else ())
        messages = [m for step in leaving for m in window.messages[step.start : step.end]]
        messages += (message for message in window.absent() if message.id not in covered)
        if self.persist:  # The stored summary is in the plan already.
            messages = [message for message in messages if OURS not in message.additional_kwargs]
        return sorted(messages, key=lambda message: window.index(message.id))

    def _writer(self, window: Window, config: RunnableConfig) -> Summarizer:
        count = window.budget.counter.remembered
        own = (setting(self.model, "profile") or {}).get("max_input_tokens")
        fits = int(OF_ITS_WINDOW * own) if own else window.budget.limit
        chunk = self.chunk_tokens or max(SMALLEST_CHUNK, fits - count(self.prompt))
        return Summarizer(self.model, self.prompt, chunk, self.timeout, count, config)

    def _summary(
        self, window: Window, unread: list[BaseMessage], writer: Summarizer
    ) -> Flow[Derived | None]:
        """The summary so far, folded together with the messages that it does not cover."""
        old = window.summary
        if not unread:
            return old
        passages = passages_of(old["text"] or "") if old else []
        passages += summary.passages(window, unread)
        share = summary.share(window, self.summary_tokens, extractive=self.model is None)
        text = yield from writer.write(passages, share)
        return derive(text, [*(old["sources"] if old else ()), *(str(m.id) for m in unread)])


def _check_kept(window: Window, leaving: list[Step], config: RunnableConfig) -> Flow[None]:
    """Refuse a subgraph that forgets its plan, as it would summarize the same turns every time."""
    namespaces, settings = parents(config), config.get("configurable", {})
    afresh = any(":" in namespace for namespace in namespaces) and not window.plan.get("shared")
    earlier = {window.messages[step.start].id for step in leaving if step.start < window.request}
    if not (afresh and earlier and (saver := checkpointer_of(config))):
        return
    parent = {"thread_id": settings["thread_id"], "checkpoint_ns": "|".join(namespaces[:-1])}
    saved = yield call(saver, "get_tuple", {"configurable": parent})
    theirs = saved.checkpoint["channel_values"].values() if saved else ()
    lists = (value for value in theirs if isinstance(value, list))
    if any(isinstance(m, BaseMessage) and m.id in earlier for value in lists for m in value):
        raise ValueError(
            "This subgraph forgets its summary after each turn. Compile it with "
            "checkpointer=True, or build both it and its parent on ContextState."
        )
