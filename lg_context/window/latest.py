"""The window that was measured last, so that the next node need not measure it again."""

from collections.abc import Sequence
from operator import attrgetter, is_
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context import provenance
from lg_context.window.budget import Budget
from lg_context.window.plan import VERSION, Plan
from lg_context.window.view import Window

_content = attrgetter("content")


class Latest:
    def __init__(self) -> None:
        self._kept: tuple[Window, list[BaseMessage], list[Any]] | None = None

    def window(self, messages: Sequence[BaseMessage], plan: Plan, budget: Budget) -> Window:
        if kept := self._kept:
            window, same, contents = kept
            if (
                window.budget is budget
                and len(messages) == len(same) == len(window.messages)
                and all(map(is_, messages, same))
                and {**window.plan, "version": VERSION} == {**plan, "version": VERSION}
                # A node in between may have changed a message in place.
                and list(map(_content, same)) == contents
            ):
                return window
        return self.keep(Window(messages, plan, budget))

    def keep(self, window: Window) -> Window:
        if not self._kept or self._kept[0] is not window:
            messages = list(window.messages)
            self._kept = window, messages, list(map(_content, messages))
        return window

    def thread_erased(self, thread_id: str) -> None:
        self._kept = None


latest = Latest()
provenance.listeners.add(latest)
