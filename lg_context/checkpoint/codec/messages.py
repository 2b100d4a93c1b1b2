"""Messages as a checkpointer meets them: objects, or dicts that a reducer has yet to convert."""

import hashlib
from functools import partial
from operator import attrgetter
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from lg_context.messages.calls import answered_ids, call_ids
from lg_context.messages.fields import OPENAI_ROLES, field, role
from lg_context.messages.kinds import is_stand_in
from lg_context.provenance import STAND_IN
from lg_context.values import clone

CLASSES: dict[str, type[BaseMessage]] = {
    "human": HumanMessage,
    "ai": AIMessage,
    "system": SystemMessage,
    "tool": ToolMessage,
}

state_of = attrgetter("__class__", "__dict__", "__pydantic_extra__")
"""Gets a message's class and fields, which compare many times faster than by Pydantic's `==`."""


def key_for(message_id: object) -> str:
    """A message's id in a form that any database can index: hashed if it is long or unprintable."""
    text = "" if message_id is None else str(message_id)
    if len(text) <= 200 and text.isprintable():
        return text
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def key_of(message: Any) -> str:
    """The key that a message is stored under. A stand-in has the key of the erased message."""
    key = key_for(field(message, "id"))
    return key.removeprefix(STAND_IN) if is_stand_in(message) else key


def content_key(message: Any) -> tuple[str, ...]:
    """The role, content and tool call ids, which identify a message that has no id."""
    content, answers = field(message, "content") or "", field(message, "tool_call_id")
    return role(message), str(content), str(answers), *sorted(call_ids(message))


def shape_of(message: Any) -> dict[str, Any]:
    """The role, ids and form of a message, which are all that is kept once it is erased."""
    shape: dict[str, Any] = {"type": role(message)}
    if isinstance(answers := field(message, "tool_call_id"), str):
        shape["tool_call_id"] = answers
    elif results := answered_ids(message):
        shape["results"] = results
    if isinstance(message, dict):
        shape["dict"] = "role" if "role" in message else "type"
    elif not isinstance(message, BaseMessage):
        shape["shorthand"] = "" if isinstance(message, str) else [message[0], ""]
    return shape


def stand_in(key: str, shape: dict[str, Any]) -> Any:
    """An empty message of an erased one's type."""
    if "shorthand" in shape:
        return clone(shape["shorthand"])
    type_ = shape["type"]
    results = [
        {"type": "tool_result", "tool_use_id": id_, "content": ""}
        for id_ in shape.get("results", ())
    ]
    fields: dict[str, Any] = {"content": results or ""} | ({"id": STAND_IN + key} if key else {})
    if type_ == "tool":
        fields["tool_call_id"] = shape.get("tool_call_id", "")
    if form := shape.get("dict"):
        return {form: OPENAI_ROLES.get(type_, type_) if form == "role" else type_, **fields}
    cls: Any = CLASSES.get(type_, partial(ChatMessage, role=type_))
    return cls(**fields)


def as_dict(message: Any, form: str) -> Any:
    if not isinstance(message, BaseMessage):
        return message
    speaker = OPENAI_ROLES.get(message.type, message.type) if form == "role" else message.type
    return {form: speaker, "content": message.content, "id": message.id}


def from_dicts(values: list[Any]) -> tuple[str, list[Any]]:
    """Turn an input's dicts into the messages that the reducer will make, so both share one item.

    This is done only if `as_dict` can restore the dicts exactly, given the form that is returned.
    """
    form = "role" if isinstance(values[0], dict) and "role" in values[0] else "type"
    names = {word if form == "role" else type_: type_ for type_, word in OPENAI_ROLES.items()}
    messages = []
    for value in values:
        match value:
            case {"content": str(content), "id": str(id_)} if (
                len(value) == 3 and value.get(form) in names
            ):
                messages.append(CLASSES[names[value[form]]](content=content, id=id_))
            case _:
                return "list", values
    return form, messages
