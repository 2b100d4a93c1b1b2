"""LangGraph's beta channels. If one is renamed or dropped, only graphs that use it fail."""

from typing import Any

from langgraph import channels
from langgraph.checkpoint.serde import types

from lg_context.upstream import UpstreamError, private


def is_delta_channel(channel: Any) -> bool:
    return isinstance(channel, getattr(channels, "DeltaChannel", ()))


def is_snapshot(value: Any) -> bool:
    """Whether the value is a DeltaChannel's snapshot of its whole content."""
    return isinstance(value, getattr(types, "_DeltaSnapshot", ()))


def snapshot(value: Any) -> Any:
    return private(types, "_DeltaSnapshot")(value)


def refuse_unknown(value: Any) -> None:
    """Raise if the value is in a LangGraph wrapper that we do not know and cannot erase from."""
    if type(value).__module__ != types.__name__ or is_snapshot(value):
        return
    if "Transcript" in type(value).__name__:
        raise TypeError(
            "PurgingCheckpointer cannot erase from a TranscriptChannel. Use add_messages or a "
            "DeltaChannel: each message is still stored only once."
        )
    raise UpstreamError(f"a channel's value that it knows, in place of {type(value).__name__}")
