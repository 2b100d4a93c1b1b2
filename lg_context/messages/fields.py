"""Telling a message, as an object or as a dict, from other values."""

from typing import Any

from langchain_core.messages import BaseMessage

SPEAKERS = {
    "human",
    "ai",
    "system",
    "tool",
    "function",
    "chat",
    "remove",
    "user",
    "assistant",
    "developer",
}


def field(message: Any, name: str) -> Any:
    return message.get(name) if isinstance(message, dict) else getattr(message, name, None)


def is_message(value: Any) -> bool:
    if isinstance(value, dict):
        speaker = value.get("role") or value.get("type")
        return (
            isinstance(speaker, str)
            and speaker in SPEAKERS
            and ("content" in value or "tool_calls" in value or speaker == "remove")
        )
    return isinstance(value, BaseMessage)


def call_ids(message: Any) -> set[str]:
    calls = field(message, "tool_calls")
    ids = [field(call, "id") for call in calls] if isinstance(calls, list) else []
    return {id_ for id_ in ids if isinstance(id_, str)}
