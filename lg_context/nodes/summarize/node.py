"""Replacing old messages with the user's own words, a summary and a ledger of identifiers."""

import logging
from typing import Any

from langchain_core.runnables import RunnableConfig

from lg_context.flow import CALLERS_LOOP, Flow, waiting
from lg_context.models import Model, cache_policy, is_same_model, load_model, profile_of
from lg_context.nodes.base import thread_id_of
from lg_context.nodes.editor import Editor, reported
from lg_context.nodes.events import report
from lg_context.nodes.searching import unanswered
from lg_context.nodes.summarize.background import Job, is_too_soon, jobs, next_attempt
from lg_context.nodes.summarize.checks import is_edited, without_edited
from lg_context.nodes.summarize.draft import Draft, draft_of
from lg_context.nodes.summarize.summarizer import SMALLEST_CHUNK, Summarizer
from lg_context.nodes.summarize.tool import asked_for
from lg_context.provenance import Derived
from lg_context.upstream.config import checkpointer_of
from lg_context.window.budget import Budget
from lg_context.window.compaction import cuts, memory, summary
from lg_context.window.compaction.fit import shorten_oversized
from lg_context.window.options import (
    Size,
    Trigger,
    optional_number,
    parse_size,
    parse_trigger,
    seconds,
)
from lg_context.window.prices import Prices
from lg_context.window.steps import Step, total
from lg_context.window.usage import with_work
from lg_context.window.window import Window

OF_ITS_WINDOW = 0.75  # A chunk leaves a quarter of the summarizer's window for its reply.
GRACE = 0.01  # A summary that takes no more seconds than this is applied at once, saving a step.


class Summarize(Editor):
    """Summarizes old messages, rarely and in large batches.

    Args:
        model: Writes the summaries. With none, they are a log of what was said and done.
        budget: The agent's. Without one, the window in the profile of this `model` is taken.
        trigger: `("tokens", n)`, `("messages", n)` or `("fraction", f)`. A list means any of
            them, and a dict all. A prompt over its budget always triggers.
        keep: How much recent history stays word for word.
        prompt: Must hold `{messages}`, and may hold `{words}`, the length wanted.
        summary_tokens: The most that the summary may take; past that it is condensed.
        ledger_tokens: The size of the list of identifiers that left the prompt; 0 for none.
        chunk_tokens: The most that `model` reads at once. By default, from its profile.
        timeout: Seconds to wait for each call of `model`.
        background: Whether a summary that the default trigger asks for is written beside the
            model's calls. Otherwise the turn waits for it.
        prices: What the default trigger weighs a summary against. Only their ratios count.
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
        background: bool = True,
        prices: Prices | None = None,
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
        self._sizes = memory.Sizes(
            optional_number("summary_tokens", summary_tokens, least=1),
            optional_number("ledger_tokens", ledger_tokens),
            keeps_words=not persist,
        )
        self.chunk_tokens = optional_number("chunk_tokens", chunk_tokens, least=SMALLEST_CHUNK)
        self.background = background and trigger is None and not persist
        if not isinstance(prices, Prices | None):
            raise TypeError(f"prices must be a Prices, not {type(prices).__name__}.")
        self.prices = prices or Prices()

    def due(self, window: Window) -> bool:
        if window.needs_rebuild or is_edited(window) or asked_for(window) is not None:
            return True
        if (job := jobs.of(window)) and not cuts.over(window):
            return job.text.done()
        return bool(job or self._leaving(window))

    def edit(self, window: Window, config: RunnableConfig) -> Flow[Window]:
        if (focus := asked_for(window)) is not None:
            return (yield from self.compact(window, config, focus))
        window = without_edited(window)
        if job := jobs.of(window):
            window = yield from self._collect(window, job, GRACE if not cuts.over(window) else None)
            if not (cuts.over(window) or window.needs_rebuild):
                return window
        if window.tokens > window.limit:
            window = reported(self.name, "shortened", window, shorten_oversized(window))
        leaving = self._leaving(window)
        if not leaving and not window.needs_rebuild:
            return window
        # With no checkpointer, a new turn may lack the plan, and so could never use the summary.
        will_last = checkpointer_of(config) or "usage" in window.plan or not unanswered(window)
        can_wait = self.background and will_last and not (cuts.over(window) or window.needs_rebuild)
        return (yield from self._summarize(window, leaving, config, in_background=bool(can_wait)))

    def compact(
        self, window: Window, config: RunnableConfig, focus: str | None, *, strict: bool = False
    ) -> Flow[Window]:
        """Summarize now and wait for it. If `strict`, a failure is raised and not only reported."""
        window = without_edited(window)
        if job := jobs.of(window):
            jobs.drop(job)
        leaving = cuts.on_request(window, self.keep)
        if not (leaving or window.needs_rebuild):
            return window
        return (yield from self._summarize(window, leaving, config, focus, strict=strict))

    def _leaving(self, window: Window) -> list[Step]:
        if is_too_soon(window) and not cuts.over(window):
            return []
        never_caches = cache_policy(window.budget.model) == {}
        prices = self.prices.uncached() if never_caches else self.prices
        fees = prices.fees(has_model=self.model is not None, is_agents=self._is_agents(window))
        ahead = self.background and self.model is not None
        is_due = cuts.triggered(window, self.trigger, fees, ahead=ahead)
        return cuts.to_summarize(window, self.keep) if is_due else []

    def _is_agents(self, window: Window) -> bool:
        """Whether the agent's own model writes the summaries, and may read its whole prompt."""
        may_read = self.model is not None and not self.chunk_tokens
        return may_read and is_same_model(self.model, window.budget.model)

    def _summarize(
        self,
        window: Window,
        leaving: list[Step],
        config: RunnableConfig,
        focus: str | None = None,
        *,
        in_background: bool = False,
        strict: bool = False,
    ) -> Flow[Window]:
        unread = memory.unread(window, leaving)
        if self.model is None or not unread:
            return self._applied(window, leaving, memory.logged(window, unread, self._sizes))
        report(self.name, "started", tokens=total(leaving), background=in_background)
        writer, shares_cache = self._writer(window, config, focus), self._is_agents(window)
        draft, writing = draft_of(window, leaving, unread, writer, shares_cache=shares_cache)
        if not in_background:
            if (text := (yield from writing)) is None and strict:
                raise RuntimeError(
                    f"The summarizer failed with {draft.writer.error}, so the thread is as it was."
                )
            return self._finish(window, draft, text)
        draft.writer.loop, attempt = (yield CALLERS_LOOP), next_attempt(window)
        job = jobs.start(attempt["job"], thread_id_of(config), draft, writing)
        return (yield from self._collect(window.with_notes(attempt=attempt), job, GRACE))

    def _writer(self, window: Window, config: RunnableConfig, focus: str | None) -> Summarizer:
        assert self.model is not None
        count = window.budget.counter.remembered
        own = profile_of(self.model).get("max_input_tokens")
        fits = int(OF_ITS_WINDOW * own) if own else window.budget.limit
        chunk = self.chunk_tokens or max(SMALLEST_CHUNK, fits - count(self.prompt))
        tokens = summary.share(window, self._sizes.summary, is_log=False)
        return Summarizer(
            self.model, self.prompt, focus, tokens, chunk, self.timeout, count, config
        )

    def _collect(self, window: Window, job: Job, patience: float | None) -> Flow[Window]:
        """The window with the job's summary, if it is ready in time and its sources still stand."""
        if memory.is_current(window, job.draft.record, job.draft.follows):
            yield waiting(job.text, patience)
            if not job.text.done():
                return window
            if jobs.drop(job):  # An erasure may have dropped it first, while we waited.
                return self._finish(window, job.draft, job.text.result())
        jobs.drop(job)
        return window

    def _finish(self, window: Window, draft: Draft, text: str | None) -> Window:
        figures = draft.writer.figures
        leaving = [step for step in window.movable if step.shown[0].id in draft.leaving]
        if text is not None:
            return self._applied(window, leaving, {**draft.record, "text": text}, **figures)
        report(self.name, "failed", level=logging.WARNING, error=draft.writer.error)
        if cuts.over(window) or window.needs_rebuild:
            record = memory.logged(
                window, memory.unread(window, leaving), self._sizes, keep_written=True
            )
            return self._applied(window, leaving, record, **figures)
        if self.persist:
            return window
        usage = with_work(window.plan.get("usage", {}), **figures)
        return window.with_notes(attempt=next_attempt(window), usage=usage)

    def _applied(
        self, window: Window, leaving: list[Step], record: Derived | None, **figures: Any
    ) -> Window:
        after = memory.replaced(window, leaving, record, self._sizes)
        return reported(self.name, "summarized", window, after, summaries=1, **figures)
