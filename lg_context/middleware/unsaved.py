"""Plans that a step made and may never save, because its call of the model fails.

Middleware edits the window and calls the model in one step, so each retry would summarize again.
"""

from typing import NamedTuple

from lg_context import provenance
from lg_context.nodes.editor import window_of
from lg_context.recent import Recent
from lg_context.window.plan import Plan
from lg_context.window.window import Window

KEPT = 512  # A retry follows soon, so only the latest threads matter.


class Edit(NamedTuple):
    thread_id: str | None
    before: Plan
    after: Plan
    ids: list[str | None]
    texts: int
    """A hash of the messages that the plan was made for."""


class Unsaved:
    def __init__(self) -> None:
        self._edits = Recent[str | None, Edit](KEPT)
        self._limits = Recent[str | None, int](KEPT)
        provenance.listeners.add(self)

    def is_falling_back(self, window: Window) -> bool:
        """Whether a call for these messages has just failed, with a larger budget than this."""
        last = window.messages[-1].id if window.messages else None
        if window.budget.limit < (self._limits.get(last) or 0):
            return True
        self._limits.put(last, window.budget.limit)
        return False

    def succeeded(self, window: Window) -> None:
        self._limits.take(window.messages[-1].id if window.messages else None)

    def keep(self, before: Window, after: Window, thread_id: str | None) -> None:
        """Remember the edit, if it wrote or started a summary. Any other is quick to make again."""
        if any(after.plan.get(key) != before.plan.get(key) for key in ("summary", "attempt")):
            ids = after.positions.ids
            self._edits.put(
                ids[0], Edit(thread_id, before.plan, after.plan, ids, _texts(after, ids))
            )

    def carried_on(self, window: Window) -> Window:
        """The window with the edit that was made from this very plan and these messages, if any."""
        ids = window.positions.ids
        edit = self._edits.take(ids[0]) if ids else None
        if not edit or edit.before != window.plan or edit.ids != ids[: len(edit.ids)]:
            return window
        is_same = edit.texts == _texts(window, edit.ids)
        return window_of(window.messages, edit.after, window.budget) if is_same else window

    def thread_erased(self, thread_id: str) -> None:
        for edit in self._edits.values():
            if edit.thread_id == thread_id:
                self._edits.take(edit.ids[0])


def _texts(window: Window, ids: list[str | None]) -> int:
    return hash(tuple(window.hashes()[: len(ids)]))


unsaved = Unsaved()
