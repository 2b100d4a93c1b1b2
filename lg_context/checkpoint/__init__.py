"""A checkpointer that stores each message once, so that it can erase it from all of history.

A checkpoint goes in through `saver`, `store` and `writer`, which turns its values into the items
of a `thread` and references to them (`format`), and comes out through `reader`. `removal` notices
what a checkpoint dropped, `erasure` destroys it, and `cleanup` finishes the job after the commit.
"""

from lg_context.checkpoint.codec.references import FormatError
from lg_context.checkpoint.erasure.cleanup import IncompleteErasureError
from lg_context.checkpoint.erasure.purge import Receipt, SummarizedError
from lg_context.checkpoint.saver import PurgingCheckpointer

__all__ = [
    "FormatError",
    "IncompleteErasureError",
    "PurgingCheckpointer",
    "Receipt",
    "SummarizedError",
]
