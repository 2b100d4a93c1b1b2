"""The messages as other middleware passes them on, which may differ from those in the state."""

import operator
import zlib
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.messages.content import plain
from lg_context.nodes.base import as_objects
from lg_context.provenance import LEADING, OURS


def as_passed(
    given: Sequence[Any], stored: Sequence[BaseMessage]
) -> tuple[Sequence[BaseMessage], bool]:
    """The messages, each with an id, and whether any of the state's was changed or held back."""
    if len(given) == len(stored) and all(map(operator.is_, given, stored)):
        return given, False
    messages = _with_ids(as_objects(list(given)), stored)
    passed = {message.id: message for message in messages}
    changed = (m for m in stored if passed.get(m.id) is not m)
    return messages, any(m.id not in passed or plain(passed[m.id]) != plain(m) for m in changed)


def _with_ids(messages: list[BaseMessage], stored: Sequence[BaseMessage]) -> list[BaseMessage]:
    """A rebuilt message gets the id of the one in its place, and an added one a lasting new id.

    The id that such a message comes with is a random one, which the next call would not know.
    """
    places = {message.id: at for at, message in enumerate(stored)}
    present, out, at = {message.id for message in messages}, list[BaseMessage](), 0
    for message in messages:
        if message.id in places:
            at = places[message.id] + 1
        elif at < len(stored) and stored[at].id not in present and stored[at].type == message.type:
            message, at = message.model_copy(update={"id": stored[at].id}), at + 1
        else:
            place = zlib.crc32(str(out and out[-1].id).encode(errors="replace"))
            update: dict[str, Any] = {"id": f"{LEADING if stored and not at else 'added:'}{place}"}
            # A reminder after the chat must not pass for the user's request.
            if 0 < at == len(stored) and message.type == "human":
                update["additional_kwargs"] = {**message.additional_kwargs, OURS: "notice"}
            message = message.model_copy(update=update)
        out.append(message)
    return out
