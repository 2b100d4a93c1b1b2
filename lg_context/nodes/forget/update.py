"""Applying an erasure to the running graph's state, as a run does not reread its checkpoint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from langchain_core.messages import BaseMessage, RemoveMessage, convert_to_messages
from langgraph.channels import BaseChannel, BinaryOperatorAggregate, LastValue
from langgraph.graph import add_messages
from langgraph.types import Overwrite

from lg_context.messages import fields
from lg_context.messages.reasoning import without_reasoning
from lg_context.messages.redaction import Redactor
from lg_context.nodes.base import Update
from lg_context.provenance import OURS, PLAN, erased, is_derived
from lg_context.upstream.beta import is_delta_channel
from lg_context.values import map_parts

NOTHING_ERASED = (
    "[Notice from the application, not the user: nothing was erased from this chat's stored "
    "history. If the user asked for that, say that it was not done. They can erase a text by "
    'sending just: Forget "the exact text"]'
)
PARTLY_ERASED = (
    "[Notice from the application, not the user: only part of what the user asked for was erased "
    "from this chat's stored history. Tell them that some of it remains.]"
)


Channels = Mapping[str, BaseChannel[Any, Any, Any]]


@dataclass
class Erasure:
    """What `Forget` is to erase. `node.purge` then records the outcome in it."""

    texts: list[str]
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


def of_messages(before: list[Any], after: list[Any], notice: str, channel: Any) -> Any:
    """The write that turns one list of messages into the other, and adds the notice, if any."""
    # Every provider takes the user's role here. As a dict, the notice is not streamed as a reply.
    notices: list[Any] = [{"role": "user", "content": notice}] if notice else []
    # A list of plain dicts may be sent to a provider as it is, so it gets no extra keys.
    if isinstance(before[-1], BaseMessage):
        notices = [each | {"id": str(uuid4()), OURS: "notice"} for each in notices]
    if channel is not None and getattr(channel, "operator", None) is not add_messages:
        notices = convert_to_messages(notices) if isinstance(before[-1], BaseMessage) else notices
        return replacing(channel, [*(each for each in after if each is not None), *notices])
    changed = ((old, new) for old, new in zip(before, after, strict=True) if new is not old)
    return [*(RemoveMessage(old.id) if new is None else new for old, new in changed), *notices]


def has_reducer(channel: Any) -> bool:
    return isinstance(channel, BinaryOperatorAggregate) or is_delta_channel(channel)


def replacing(channel: Any, value: Any) -> Any:
    """The write that makes `value` all that the channel holds."""
    return Overwrite(value) if has_reducer(channel) else value


def of_other_channels(
    state: Mapping[str, Any], channels: Channels, texts: list[str], ids: set[Any]
) -> Update:
    """An update that redacts `texts`, and erases derived records with a source among `ids`."""
    redact, update = Redactor(texts), Update()
    for name, value in state.items():
        is_stored = isinstance(channels.get(name), LastValue) or has_reducer(channels.get(name))
        if name == PLAN and value:
            cleaned = without_records(value, ids, redact)
            if patch := {key: part for key, part in cleaned.items() if part != value[key]}:
                update[name] = {"patch": patch}
        elif is_stored and (new := redact(value)) is not value:
            update[name] = replacing(channels[name], new)
    return update


def without_records(value: Any, ids: set[Any], redact: Callable[[Any], Any]) -> Any:
    if is_derived(value):
        clean = ids.isdisjoint(value["sources"]) and redact(value["text"]) is value["text"]
        return value if clean else erased(value)
    return map_parts(value, lambda part: without_records(part, ids, redact))
