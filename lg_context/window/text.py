"""A message as plain text."""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.window import media

ROLES = {"human": "User", "ai": "Assistant", "tool": "Tool", "system": "System"}
CHUNK_TYPES = {f"{name}MessageChunk": name.lower() for name in ("Human", "AI", "Tool", "System")}
CHAT_ROLES = {"user": "human", "assistant": "ai", "developer": "system"}


def role(message: BaseMessage) -> str:
    """`human`, `ai`, `tool` or `system`, for chunks and `ChatMessage` too."""
    kind = message.type
    if kind in ROLES:
        return kind
    kind = getattr(message, "role", kind)
    return CHUNK_TYPES.get(kind) or CHAT_ROLES.get(kind, kind)


def calls(message: BaseMessage) -> list[Mapping[str, Any]]:
    """The message's tool calls. Clients send malformed calls back too, so they need results."""
    fields = message.__dict__  # A missing attribute is slow on a Pydantic model.
    found: list[Mapping[str, Any]] = fields.get("tool_calls", [])
    invalid = fields.get("invalid_tool_calls")
    if not found and "tool_calls" in fields and not isinstance(message.content, str):
        # OpenAI's computer tool is not among `tool_calls`.
        content = [*message.content, *message.additional_kwargs.get("tool_outputs", ())]
        blocks = (b for b in map(media.native, content) if b.get("type") == "computer_call")
        found = [{"name": "computer", "id": block["call_id"], "args": {}} for block in blocks]
    return found + invalid if invalid else found


def as_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def body(message: BaseMessage) -> str:
    """The message's content, with a word in place of each attachment, and without reasoning."""
    if isinstance(message.content, str):
        return message.content
    return "\n".join(filter(None, map(_block_text, media.blocks(message))))


def _block_text(block: Mapping[str, Any]) -> str:
    kind = block["type"]
    if kind in ("reasoning", "tool_call", "invalid_tool_call"):
        return ""
    if isinstance(text := block.get("text"), str):
        return text
    return f"[{kind}]" if kind in media.KINDS else as_json(block.get("value", block))


def plain(message: BaseMessage) -> str:
    """The content and the tool calls."""
    if not (made := calls(message)):
        return body(message)
    lines = [f"[called {call['name']} with {as_json(call['args'])}]" for call in made]
    return "\n".join(filter(None, [body(message), *lines]))


def speaker(message: BaseMessage) -> str:
    name = ROLES.get(role(message), "Other")
    return f"{name} ({message.name})" if message.name else name
