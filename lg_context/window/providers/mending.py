"""Mending what one provider wrote, or a tool returned, in a form that the next provider refuses."""

import re
import zlib
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.messages.calls import answered_ids, calls, with_call_ids, with_result_ids
from lg_context.messages.fields import native
from lg_context.values import map_parts
from lg_context.window.steps import Step

PLAIN_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
"""OpenAI takes no longer id, and Claude no other characters."""
EMPTY = "[This message is empty.]"


def with_good_ids(steps: list[Step], *, plain: bool) -> Iterator[Step]:
    """The steps, with a lasting new id for each call that repeats an earlier step's.

    Only if `plain` are ids of an odd form replaced too, since some models read meaning into theirs.
    """
    seen: set[str] = set()
    for step in steps:
        ids = [c["id"] for m in step.shown for c in calls(m)] if len(step.shown) > 1 else []
        bad = [id_ for id_ in ids if id_ in seen or (plain and not PLAIN_ID.fullmatch(id_))]
        seen.update(ids)
        if bad:
            named = (f"{step.shown[0].id} {id_}".encode(errors="replace") for id_ in bad)
            new = {id_: f"c{zlib.crc32(name):08x}" for id_, name in zip(bad, named, strict=True)}
            step = Step([_renamed(message, new) for message in step.shown], step.start, step.end)
        yield step


def _renamed(message: BaseMessage, new: dict[str, str]) -> BaseMessage:
    if made := calls(message):
        return with_call_ids(message, [new.get(call["id"], call["id"]) for call in made])
    return with_result_ids(message, new) if answered_ids(message) else message


def without_blanks(message: BaseMessage) -> BaseMessage:
    """A user's message with no blank text in it, which Claude refuses."""
    if message.type != "human":
        return message
    given = [message.content] if isinstance(message.content, str) else message.content
    kept = [
        b for b in given if native(b).get("type") != "text" or native(b).get("text", "").strip()
    ]
    return (
        message if kept and kept == given else message.model_copy(update={"content": kept or EMPTY})
    )


def encodable(value: Any) -> Any:
    """The value with a question mark for each lone surrogate, as a checkpoint stores it."""
    if isinstance(value, str):
        return value if (text := value.encode(errors="replace").decode()) == value else text
    return map_parts(value, encodable)
