"""The files in a message: what each weighs in a request, and the message without some of them."""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage

from lg_context.messages.calls import result_id
from lg_context.messages.content import as_json, blocks, is_attachment, is_screenshot
from lg_context.messages.fields import hash_of, native
from lg_context.recent import Recent

BASE64 = 4 / 3  # Raw bytes grow by this much in a request.


class Attached(NamedTuple):
    size: int
    is_image: bool


_known = Recent[int, list[Attached]](20_000)
"""What each block holds, by its hash, since reading a data URL takes as long as it is large."""


def attached(message: BaseMessage) -> list[Attached]:
    """The attachments for which a note may stand. A reply's own and a screenshot must stay."""
    if isinstance(message.content, str) or message.type == "ai" or is_screenshot(message):
        return []
    return [each for block in _leaves(message.content) for each in _read(block)]


def attached_size(message: BaseMessage) -> int:
    return sum(each.size for each in attached(message))


def with_notes(message: BaseMessage, how_many: int, note: str) -> BaseMessage:
    """The message with a note in the place of each of its first attachments."""
    seen = count()

    def noted(block: Any) -> Any:
        if inner := _inner(block):
            return {**native(block), "content": list(map(noted, inner))}
        return {"type": "text", "text": note} if _read(block) and next(seen) < how_many else block

    return message.model_copy(update={"content": list(map(noted, message.content))})


def _inner(block: Any) -> list[Any]:
    """The blocks inside a result in Anthropic's form."""
    inner = native(block).get("content") if result_id(block) else None
    return inner if isinstance(inner, list) else []


def _leaves(content: list[Any]) -> Iterator[Any]:
    for block in content:
        yield from _inner(block) or [block]


def _read(block: Any) -> list[Attached]:
    """The attachment that a block is, as a list of one or none."""
    if native(block).get("type") == "text" or result_id(block):
        return []
    if (found := _known.get(key := hash_of(block))) is None:
        found = []
        if is_attachment(block):
            is_image = any(each["type"] == "image" for each in blocks(HumanMessage([block])))
            found = [Attached(_size(block), is_image)]
        _known.put(key, found)
    return found


def _size(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(_size, value.values()))
    return int(BASE64 * len(value)) if isinstance(value, bytes) else len(as_json(value))
