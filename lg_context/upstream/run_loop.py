"""Letting a finished run be freed at once.

LangGraph's loop refers to itself, so it and all of its messages stay in memory until Python's
garbage collector next walks the whole heap. Until then `codec.reuse` cannot reuse the messages.
"""

import gc
import sys
from types import FrameType
from typing import Any

from lg_context.upstream import private

LOOP_MODULE = "langgraph.pregel._loop"
SELF_REFERENCES = ("_put_checkpoint_fut", "_checkpointer_put_after_previous")
CALLERS = 8
"""How many stack frames to search for the loop. A server may wrap the checkpointer in layers."""


def free_calling_loop_on_exit() -> None:
    """If LangGraph's loop is calling us as it starts, make it drop `SELF_REFERENCES` on exit.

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
    """Collect young garbage, which is quick, and return whether there was any.

    A step that streams or runs parallel tasks leaves a reference cycle that holds its state.
    """
    return gc.isenabled() and gc.collect(1) > 0
