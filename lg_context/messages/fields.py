"""Reading a message, whether it is an object or a dict that a reducer has yet to convert."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from lg_context.provenance import REPLACES

ROLES = {"human": "user", "ai": "assistant", "system": "system"}
TYPES = {role: type_ for type_, role in ROLES.items()}
SPEAKERS = {*ROLES, *TYPES, "tool", "function", "chat", "developer"}


def field(message: Any, name: str) -> Any:
    if isinstance(message, BaseMessage):
        return vars(message).get(name)
    if isinstance(message, dict):
        return message.get(name)
    pair = ("user", message) if isinstance(message, str) else message
    return dict(zip(("role", "content"), pair, strict=True)).get(name)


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


def type_of(message: Any) -> str:
    """LangChain's word for who speaks, such as `human`, for chunks and OpenAI's roles too."""
    if isinstance(message, AIMessage):  # A subclass may have a type of its own.
        return "ai"
    speaker = str(field(message, "role") or field(message, "type"))
    return TYPES.get(speaker) or speaker.removesuffix("MessageChunk").lower()


def mark(message: Any, name: str) -> Any:
    """One of a message's `additional_kwargs`, which a dict may have among its own keys."""
    for holder in (field(message, "additional_kwargs"), message):
        if isinstance(holder, dict) and name in holder:
            return holder[name]
    return None


def is_marked_summary(message: Any) -> bool:
    """Whether a message says that it is a summary, as ours and LangChain's do."""
    return bool(mark(message, REPLACES)) or mark(message, "lc_source") == "summarization"


def blocks(message: Any) -> list[dict[str, Any]]:
    content = field(message, "content")
    return [b for b in content if isinstance(b, dict)] if isinstance(content, list) else []


def is_call(value: Any) -> bool:
    """Whether a value has the form of LangChain's tool calls. An approval's copy lacks the id."""
    return isinstance(value, dict) and "args" in value and isinstance(value.get("name"), str)


def call_ids(message: Any) -> set[str]:
    """The ids of the tool calls that a message makes, malformed ones included."""
    listed = (field(message, name) for name in ("tool_calls", "invalid_tool_calls"))
    calls = [call for some in listed if isinstance(some, list) for call in some]
    calls += [block for block in blocks(message) if block.get("type") == "tool_use"]
    ids = [call.get("id") for call in calls if isinstance(call, dict)]
    ids += [b.get("call_id") for b in blocks(message) if str(b.get("type")).endswith("_call")]
    return {id_ for id_ in ids if isinstance(id_, str)}


def result_id(block: Any) -> str | None:
    """The id of the call that a content block answers, if it is a result in Anthropic's form."""
    is_result = isinstance(block, dict) and block.get("type") == "tool_result"
    return block.get("tool_use_id") if is_result else None


def answered_ids(message: Any) -> list[str]:
    """The ids of the tool calls that a message answers."""
    ids = [field(message, "tool_call_id"), *map(result_id, blocks(message))]
    return [id_ for id_ in ids if isinstance(id_, str)]
