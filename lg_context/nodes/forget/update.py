"""What an erasure makes of the running graph's messages, as a run rereads no checkpoint."""

from dataclasses import dataclass, field
from typing import Any

from lg_context.messages import fields
from lg_context.messages.reasoning import without_reasoning
from lg_context.messages.redaction import Redactor
from lg_context.messages.targets import Target

NOTHING_ERASED = (
    "[Notice from the application, not the user: nothing was erased from this chat's stored "
    "history. If the user asked for that, say that it was not done. They can erase a text by "
    'sending just: Forget "the exact text"]'
)
PARTLY_ERASED = (
    "[Notice from the application, not the user: only part of what the user asked for was erased "
    "from this chat's stored history. Tell them that some of it remains.]"
)


@dataclass
class Erasure:
    """What `Forget` is to erase. `node.purge` then records the outcome in it."""

    texts: list[Target]
    removed: dict[int, str | None]
    """The ids of the messages to remove entirely, by their positions."""
    complete: bool
    was_stored: bool = False
    """Whether the checkpointer found any of the texts or messages in the thread's history."""
    reasoning: set[str] = field(default_factory=set)
    """The ids of the replies whose reasoning the checkpointer has erased."""


def edited(messages: list[Any], erasure: Erasure) -> list[Any]:
    """Each message after the erasure, still as an object or a dict, or None if it is removed."""
    redact, after, is_exposed = Redactor(erasure.texts), list[Any](), False
    for at, message in enumerate(messages):
        new = None if at in erasure.removed else redact(message)
        is_exposed |= new is not message
        lost_reasoning = is_exposed or fields.field(message, "id") in erasure.reasoning
        after.append(without_reasoning(new) if new and lost_reasoning else new)
    return after
