"""`Trim`: the last node before the model, which makes any prompt fit."""

import math

from langchain_core.runnables import RunnableConfig

from lg_context.flow import Flow
from lg_context.nodes.editor import Editor, reported
from lg_context.window.budget import Budget
from lg_context.window.compaction import cuts
from lg_context.window.compaction.attachments import within_limits
from lg_context.window.compaction.fit import fit, relaxed
from lg_context.window.options import Size, optional_number, parse_size
from lg_context.window.steps import Step
from lg_context.window.window import Window


class Trim(Editor):
    """Brings the prompt within its budget, with no model.

    The system prompt, the current request and what the budget pins (`keep_first`, `pin`) stay.

    Args:
        max_messages: Also trim when there are more messages than this, pinned ones aside.
        keep: How much recent history a trim leaves. By default 60% of what fits, so that the
            next trim is many calls away, or else `max_messages`.
        persist: Delete from the messages, instead of writing a plan.
    """

    name = "trim"

    def __init__(
        self,
        budget: Budget,
        *,
        max_messages: int | None = None,
        keep: Size | None = None,
        persist: bool = False,
        messages_key: str = "messages",
    ) -> None:
        super().__init__(budget, messages_key, persist)
        self.max_messages = optional_number("max_messages", max_messages, least=1)
        self.keep = None if keep is None else parse_size("keep", keep)

    def _surplus(self, window: Window) -> list[Step]:
        if self.max_messages is None:
            return []
        return cuts.beyond(window, ("messages", self.max_messages), math.inf)

    def due(self, window: Window) -> bool:
        is_over = window.tokens > window.limit or within_limits(window) is not window
        return is_over or bool(self._surplus(window)) or relaxed(window) is not window

    def edit(self, window: Window, config: RunnableConfig) -> Flow[Window]:
        yield from ()
        after = window
        if surplus := self._surplus(window):
            deeper = cuts.beyond(window, self.keep, window.room) if self.keep else []
            after = window.without(cuts.from_a_turn(window, max(surplus, deeper, key=len)))
        return reported(self.name, "trimmed", window, fit(after, self.keep))
