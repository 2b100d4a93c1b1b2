"""Reading a message's fields, be it an object, a dict or a `(role, content)` pair."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

OPENAI_ROLES = {"human": "user", "ai": "assistant", "system": "system"}
"""OpenAI's word for each of LangChain's roles."""
LANGCHAIN_ROLES = {"user": "human", "assistant": "ai", "system": "system", "developer": "system"}
SPEAKERS = {*OPENAI_ROLES, *LANGCHAIN_ROLES, "tool", "function", "chat"}
"""Every role name that a message given as a dict or a pair may use."""

_CALL_FIELDS = ("tool_calls", "invalid_tool_calls", "tool_call_id", "status")
_SENT = ("type", "role", "name", "content", "additional_kwargs", *_CALL_FIELDS)
_UNCONVERTED = (dict, str, list, tuple)

Block = Mapping[str, Any]


def fields_of(message: Any) -> Mapping[str, Any]:
    """The message's fields by name. `getattr` is slow on a Pydantic model that lacks the field."""
    if not isinstance(message, _UNCONVERTED):
        return message.__dict__  # type: ignore[no-any-return]
    if isinstance(message, dict):
        return message
    pair = ("user", message) if isinstance(message, str) else message
    return dict(zip(("role", "content"), pair, strict=True))


def field(message: Any, name: str) -> Any:
    return fields_of(message).get(name)


def mark(message: Any, name: str) -> Any:
    """Look `name` up in the message's `additional_kwargs`, or else among its own fields."""
    fields = fields_of(message)
    return (fields.get("additional_kwargs") or {}).get(name, fields.get(name))


def role(message: Any) -> str:
    """The role under LangChain's name, such as `human`, even for a chunk or an OpenAI dict."""
    fields = fields_of(message)
    speaker = str(fields.get("role") or fields.get("type"))
    if speaker in ("human", "ai", "tool"):
        return speaker
    if isinstance(message, AIMessage):  # A subclass may have a type of its own.
        return "ai"
    return LANGCHAIN_ROLES.get(speaker) or speaker.removesuffix("MessageChunk").lower()


def is_plain(message: BaseMessage) -> bool:
    """Whether this is a user's or a model's message with some text and nothing else."""
    fields = message.__dict__
    return (
        fields["type"] in ("human", "ai")
        and isinstance(fields["content"], str)
        and fields["content"] != ""
        and not fields["content"].isspace()
        and not (fields.get("tool_calls") or fields.get("invalid_tool_calls"))
        and not (fields["additional_kwargs"] and any(fields["additional_kwargs"].values()))
    )


def fingerprint(message: BaseMessage) -> int:
    """A hash of the fields that are sent to a provider. It is valid only in this process."""
    fields = message.__dict__
    if is_plain(message):
        return hash((fields["type"], fields["name"], fields["content"]))
    return hash_of([fields.get(name) for name in _SENT])


def hash_of(value: Any) -> int:
    """Hash nested dicts and lists. Python caches each string's hash, so a repeat is cheap."""
    if isinstance(value, dict):
        return hash((*value, *map(hash_of, value.values())))
    if isinstance(value, list):
        return hash(tuple(map(hash_of, value)))
    return hash(value if isinstance(value, str) else (repr(value),))


def is_pair(value: Any) -> bool:
    """Whether a value is LangChain's shorthand for a message, as in `("user", "Hello")`."""
    is_two_strings = type(value) in (list, tuple) and list(map(type, value[:3])) == [str, str]
    return is_two_strings and value[0] in SPEAKERS


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return isinstance(value, BaseMessage)
    speaker = value.get("role") or value.get("type")
    if not isinstance(speaker, str):
        return False
    if speaker == "remove":
        return "id" in value and value.get("content") == ""
    return speaker in SPEAKERS and ("content" in value or "tool_calls" in value)


def native(block: Any) -> Block:
    """A content block without the wrapper that LangChain puts around a provider's own."""
    if not isinstance(block, Mapping):
        return {"type": "text", "text": block}
    inner = block.get("value") if block.get("type") == "non_standard" else None
    return inner if isinstance(inner, Mapping) else block


def native_blocks(message: Any) -> list[Block]:
    """The blocks of a message's content as its provider has them. A plain string has none."""
    content = field(message, "content")
    return list(map(native, content)) if isinstance(content, list) else []


def has_block(message: Any, *kinds: str) -> bool:
    return any(block.get("type") in kinds for block in native_blocks(message))
