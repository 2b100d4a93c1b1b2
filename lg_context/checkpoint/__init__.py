"""A checkpointer that stores each message once, so that it can erase it from all of history.

A checkpoint goes in through `saver`, `engine` and `put`. `codec` turns its values into the items of
a `thread` and references to them, and back. `erasure` notices what a checkpoint dropped and
destroys it, `history` converts and prunes whole threads, and `backends` are the databases.
"""

from lg_context.checkpoint.codec.references import FormatError
from lg_context.checkpoint.erasure.followup import IncompleteErasureError
from lg_context.checkpoint.erasure.receipt import Receipt, SummarizedError
from lg_context.checkpoint.saver import PurgingCheckpointer
from lg_context.provenance import UnloadableError

__all__ = [
    "FormatError",
    "IncompleteErasureError",
    "PurgingCheckpointer",
    "Receipt",
    "SummarizedError",
    "UnloadableError",
]
