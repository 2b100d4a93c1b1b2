"""Copies of a message that lack its id: raw input, a resume value, a tool call in a Send."""

from collections.abc import Collection, Iterable
from typing import Any

from langgraph.types import Send

from lg_context.checkpoint.codec import messages as msg
from lg_context.checkpoint.codec import templates
from lg_context.checkpoint.items import MESSAGES, Item
from lg_context.checkpoint.thread import Thread
from lg_context.messages.redaction import GRAMMAR, PLACEHOLDER, is_tool_call
from lg_context.values import parts, strings, walk, with_parts


def traces(messages: Iterable[Any]) -> set[int]:
    """What a copy of one of these messages is known by. Hashes, so that memory holds no text."""
    found: set[Any] = set()
    for message in messages:
        content = msg.field(message, "content")
        blocks = content if isinstance(content, list) else [content]
        texts = strings([list(b.values()) if isinstance(b, dict) else b for b in blocks])
        found.update([msg.gist(message)], texts, (("call", id_) for id_ in msg.call_ids(message)))
    return set(map(hash, found - GRAMMAR - {""}))


def is_copy(message: Any, erased: Collection[int]) -> bool:
    return hash(msg.gist(message)) in erased


def without(value: Any, erased: Collection[int]) -> Any:
    def is_erased_call(part: Any) -> bool:
        return is_tool_call(part) and hash(("call", str(part["id"]))) in erased

    if isinstance(value, str):
        return PLACEHOLDER if hash(value) in erased else value
    if is_erased_call(value):
        return {**value, "args": {}} if value["args"] else value
    changes = {}
    for key, part in parts(value).items():
        if (new := without(part, erased)) is not part:
            changes[key] = new
    if isinstance(value, Send) and any(map(is_erased_call, walk(value))):
        changes["node"] = "__erased__"  # LangGraph skips a Send to a node that it does not have.
    return with_parts(value, changes)


def find(
    thread: Thread, messages: list[Any], spare: Collection[int]
) -> tuple[list[Item], list[tuple[Item, Any]]]:
    """The messages that are copies of these, and the values that hold one, without it."""
    erased = traces(messages)
    bare = [i for i in thread.select("key = ''") if i.shape is None and i.number not in spare]
    # A copy of words that are still in the chat may be the other message's.
    alike = {str(msg.field(message, "content")) for message in messages}
    kept = [item.value for item in thread.load(list(spare)) if item.is_live_message]
    erased -= {
        trace
        for message in kept
        if str(content := msg.field(message, "content")) in alike
        for trace in (hash(str(content)), hash(msg.gist(message)))
    }
    thread.cache.traces = erased
    copies, values = [], []
    for item in thread.loaded(bare):
        if item.kind in MESSAGES:
            copies += [item] if is_copy(item.value, erased) else []
        elif (
            new := templates.edit(item.kind, item.value, lambda v: without(v, erased))
        ) is not item.value:
            values.append((item, new))
    return copies, values
