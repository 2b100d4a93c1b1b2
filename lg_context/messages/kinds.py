"""Telling a user's own messages from summaries, tool results, fillers and stand-ins."""

from typing import Any

from lg_context.messages.calls import answered_ids
from lg_context.messages.fields import field, mark, role
from lg_context.provenance import OURS, REPLACES, STAND_IN


def is_stand_in(message: Any) -> bool:
    """Whether the checkpointer put this empty message in the place of an erased one."""
    if not str(field(message, "id")).startswith(STAND_IN):
        return False
    return not field(message, "content") or bool(answered_ids(message))


def is_filler(message: Any) -> bool:
    """Whether the message is a filler, or a stand-in that answers no tool call."""
    return mark(message, OURS) == "filler" or (is_stand_in(message) and not answered_ids(message))


def is_request(message: Any) -> bool:
    """Whether a user wrote the message. Summaries and tool results can have the user's role too."""
    if role(message) != "human":
        return False
    return not (mark(message, OURS) or is_stand_in(message) or answered_ids(message))


def replaced_ids(message: Any) -> list[str]:
    """The ids of the messages that a `persist=True` summary replaced."""
    return mark(message, REPLACES) or []


def is_marked_summary(message: Any) -> bool:
    """Whether the message is marked as a summary, by us or by LangChain."""
    return bool(replaced_ids(message)) or mark(message, "lc_source") == "summarization"
