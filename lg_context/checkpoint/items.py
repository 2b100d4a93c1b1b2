"""Items: the messages and other values of a thread, each stored once under a number."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from lg_context.checkpoint.codec.messages import content_key, state_of
from lg_context.checkpoint.codec.references import LANES, Ranges

MESSAGE, SUMMARY, REMOVAL, DERIVED, VALUE = "message", "summary", "removal", "derived", "value"
SOURCES, TEMPLATE, PACKED, LINK, AGE = "sources", "template", "packed", "link", "age"
TEMPLATES = (TEMPLATE, PACKED)
VALUES = (VALUE, *TEMPLATES)
MESSAGES = (MESSAGE, SUMMARY)
OBJECTS, DICTS, OTHERS = range(LANES)  # The lanes, or series of item numbers, by kind of item.
LIVE_BYTES, ERASED_BYTES = 2500, 300
"""Rough bytes of memory for a live and an erased item, with the copies that runs are given."""
_EMPTY: dict[type, Any] = {dict: {}, list: []}


@dataclass(slots=True, eq=False)
class Item:
    number: int
    kind: str
    key: str | None
    """The id of a message or a derived record, empty if it has none, or a link's lookup key."""
    shape: dict[str, Any] | None = None
    """What is left of an erased item, such as its role, or None if live. A link's data is here."""
    body: bytes | None = None
    value: Any = None
    """The decoded body. It is never handed out, so nothing outside can change it."""
    state: Any = None
    """`state_of(value)`, kept for quick comparison."""

    def fill(self, body: bytes, value: Any) -> None:
        self.body, self.value, self.state = body, value, value
        if isinstance(value, BaseMessage):
            # Sharing empty dicts and lists speeds up comparing a long chat, which is memory-bound.
            fields = vars(value)
            fields |= {k: _EMPTY[type(v)] for k, v in fields.items() if type(v) in _EMPTY and not v}
            self.state = state_of(value)

    def empty(self, shape: dict[str, Any]) -> None:
        self.shape, self.body, self.value, self.state = shape, None, None, None

    @property
    def is_live_message(self) -> bool:
        return self.shape is None and self.kind in MESSAGES

    @property
    def is_erased_message(self) -> bool:
        return self.shape is not None and self.kind in MESSAGES

    @property
    def name(self) -> str | int:
        """The name that `ThreadRow` uses for the item: its key, or else its number."""
        return self.key or self.number

    @property
    def identity(self) -> Hashable:
        """A value that is equal for all versions of a message: its id, or else its content."""
        return self.key or (content_key(self.value) if self.is_live_message else self.number)

    @property
    def weight(self) -> int:
        """About how many bytes of memory the item takes."""
        return 2 * len(self.body) + LIVE_BYTES if self.body else ERASED_BYTES


class Listing(NamedTuple):
    """The items of a list of messages, kept so that the next step need not look them up again."""

    ranges: Ranges
    items: list[Item]
    whole: bool
    """True if none of the items is erased."""
