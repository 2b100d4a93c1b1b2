"""Letting a finished run be freed at once.

LangGraph's loop refers to itself, so it and all of its messages stay in memory until Python's
garbage collector next walks the whole heap. Until then `codec.reuse` must take them to be in use.
"""

import gc
import sys
from types import FrameType
from typing import Any

from lg_context.upstream import private

LOOP_MODULE = "langgraph.pregel._loop"
SELF_REFERENCES = ("_put_checkpoint_fut", "_checkpointer_put_after_previous")
CALLERS = 8
"""How far up the stack the loop is looked for. A server may wrap the checkpointer a few times."""


def free_calling_loop_on_exit() -> None:
    """If a run's loop is reading its first checkpoint, have it drop those references as it ends.

    Its exit stack is still empty, so our callback runs last, when every checkpoint is saved.
    """
    frame: FrameType | None = sys._getframe(1)
    for _ in range(CALLERS):
        if frame is None:
            return
        is_entering = frame.f_code.co_name in ("__enter__", "__aenter__")
        if is_entering and frame.f_globals.get("__name__") == LOOP_MODULE:
            loop = frame.f_locals["self"]
            private(loop, "stack").callback(_drop_self_references, loop)
            return
        frame = frame.f_back


def _drop_self_references(loop: Any) -> None:
    vars(loop).update(dict.fromkeys(SELF_REFERENCES))


def collect_finished_steps() -> bool:
    """A step that streams or runs tasks side by side leaves a small cycle that holds its state.

    Such cycles are young, so this is quick. Returns whether there was any garbage.
    """
    return gc.isenabled() and gc.collect(1) > 0
