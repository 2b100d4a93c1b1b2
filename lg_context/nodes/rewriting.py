"""Writing changed messages and values back to a running graph's state, whatever its reducers."""

from collections.abc import Callable, Mapping
from typing import Any
from uuid import uuid4

from langchain_core.messages import BaseMessage, RemoveMessage, convert_to_messages
from langgraph.channels import BaseChannel, BinaryOperatorAggregate, LastValue
from langgraph.graph import add_messages
from langgraph.types import Overwrite

from lg_context.messages.redaction import Redactor
from lg_context.messages.targets import Target
from lg_context.nodes.base import Update
from lg_context.provenance import OURS, PLAN, Derived, without_records
from lg_context.upstream.beta import is_delta_channel

Channels = Mapping[str, BaseChannel[Any, Any, Any]]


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
    state: Mapping[str, Any], channels: Channels, texts: list[Target], ids: set[Any]
) -> Update:
    """An update that redacts `texts`, and erases derived records with a source among `ids`."""
    redact, update = Redactor(texts), Update()
    for name, value in state.items():
        is_stored = isinstance(channels.get(name), LastValue) or has_reducer(channels.get(name))
        if name == PLAN:
            update |= of_plan(value or {}, ids, redact)
        elif is_stored and (new := redact(value)) is not value:
            update[name] = replacing(channels[name], new)
    return update


def of_plan(plan: Mapping[str, Any], ids: set[Any], redact: Callable[[Any], Any]) -> Update:
    """An update that erases the derived records that have a match, or a source among `ids`."""

    def is_doomed(record: Derived) -> bool:
        return not ids.isdisjoint(record["sources"]) or redact(record["text"]) is not record["text"]

    cleaned = without_records(plan, is_doomed)
    patch = {key: part for key, part in cleaned.items() if part != plan[key]}
    return {PLAN: {"patch": patch}} if patch else {}
