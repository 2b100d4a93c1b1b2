"""Telling a user's own messages from summaries, tool results, fillers and stand-ins."""

from typing import Any

from lg_context.messages.calls import answered_ids
from lg_context.messages.fields import field, has_block, mark, role
from lg_context.provenance import OURS, REPLACES, STAND_IN

ENDINGS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
"""The keys of `response_metadata` under which providers say why a reply ended."""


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


def endings(reply: Any) -> set[str]:
    """The provider's words, in lower case, for why a reply ended, such as `stop` or `length`."""
    metadata = field(reply, "response_metadata") or {}
    found = {str(metadata[key]).lower() for key in ENDINGS if metadata.get(key)}
    refused = mark(reply, "refusal") or has_block(reply, "refusal")
    return found.union(["refusal"] if refused else [], ["error"] if metadata.get("error") else [])


def is_paused(reply: Any) -> bool:
    """Whether Claude stopped midway through its server's tools. It goes on if sent the reply."""
    return (field(reply, "response_metadata") or {}).get("stop_reason") == "pause_turn"
