"""Items, which are a thread's stored messages and values, and their cache in this process."""

import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from types import NoneType
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from lg_context.checkpoint.codec.messages import copier, gist
from lg_context.checkpoint.codec.references import LANES, Manifest, Runs, numbers_in

MESSAGE, SUMMARY, REMOVAL, DERIVED, VALUE = "message", "summary", "removal", "derived", "value"
SOURCES, TEMPLATE, PACKED, LINK = "sources", "template", "packed", "link"
TEMPLATES = (TEMPLATE, PACKED)
VALUES = (VALUE, *TEMPLATES)
MESSAGES = (MESSAGE, SUMMARY)
OBJECTS, DICTS, OTHERS = range(LANES)
RECENT = 4
EMPTY: dict[type, Any] = {dict: {}, list: []}


def shared(part: Any) -> Any:
    return EMPTY[type(part)] if type(part) in EMPTY and not part else part


@dataclass(slots=True, eq=False)
class Item:
    number: int
    kind: str
    key: str | None
    """A message's or record's id, which is empty if it has none, or what a link is found by."""
    shape: dict[str, Any] | None = None
    """What is left of the item once it is erased. A link has only this, and never a body."""
    body: bytes | None = None
    value: Any = None
    """The decoded body. It is never handed out, so nothing outside can change it."""
    state: Any = None
    """What a message that equals this one has for `state_of`."""
    copy: Callable[[], Any] = NoneType

    def fill(self, body: bytes, value: Any) -> None:
        self.body, self.value, self.copy = body, value, copier(value)
        if isinstance(value, BaseMessage):
            # Comparing a long chat waits on memory, and most of a message's parts are empty.
            fields = {name: shared(part) for name, part in vars(value).items()}
            self.state = type(value), fields, shared(value.model_extra)
        else:
            self.state = value

    def empty(self, shape: dict[str, Any]) -> None:
        self.shape, self.body, self.value, self.state = shape, None, None, None
        self.copy = NoneType

    @property
    def is_live_message(self) -> bool:
        return self.shape is None and self.kind in MESSAGES

    @property
    def is_erased_message(self) -> bool:
        return self.shape is not None and self.kind in MESSAGES

    @property
    def name(self) -> str | int:
        """What the thread's record calls the item."""
        return self.key or self.number

    @property
    def identity(self) -> Hashable:
        """What the versions of one message share."""
        return self.key or (gist(self.value) if self.is_live_message else self.number)

    @property
    def weight(self) -> int:
        """About how many bytes of memory the item takes."""
        return 2 * len(self.body) + 2000 if self.body else 300


class Listing(NamedTuple):
    """A list of items, ready to be compared with or copied as a whole."""

    runs: Runs
    items: list[Item]
    states: list[Any]
    whole: bool
    """Whether none of them is erased."""


def remember(recent: dict[Any, Any], key: Any, value: Any, limit: int = RECENT) -> None:
    recent.pop(key, None)
    recent[key] = value
    if len(recent) > limit:
        recent.pop(next(iter(recent)), None)


@dataclass
class Cache:
    """What this process knows of one thread. It is true for as long as the epoch is the same."""

    epoch: str
    items: dict[int, Item] = field(default_factory=dict)
    versions: dict[Hashable, list[Item]] = field(default_factory=dict)
    listings: dict[tuple[int, ...], Listing] = field(default_factory=dict)
    manifests: dict[tuple[str, str], Manifest] = field(default_factory=dict)
    last_values: dict[str, Item] = field(default_factory=dict)
    replacements: dict[int, list[Item]] = field(default_factory=dict)
    """For an erased message, the live ones that stand in its place."""
    copies: dict[str, set[int]] = field(default_factory=dict)
    """For the steps whose messages were erased last, hashes by which to know a late copy."""
    replayed: dict[Any, dict[str, Runs]] = field(default_factory=dict)
    """The messages last read from DeltaChannels, where a checkpoint lists others."""
    name: str = field(default_factory=lambda: secrets.token_hex(6))
    last_write: tuple[str, int] = ("", 0)
    """The last entry of the thread's `writers` that this cache has seen."""
    erasures: int = 0
    weight: int = 0
    trim_at: int = 0

    def add(self, item: Item) -> None:
        self.items[item.number] = item
        self.weight += item.weight
        if item.body is not None and item.kind not in (*VALUES, SOURCES):
            self.versions.setdefault(item.identity, []).append(item)

    def discard(self, items: Iterable[Item]) -> None:
        for item in items:
            if item.kind in (*VALUES, LINK):
                self.last_values = {
                    c: i for c, i in self.last_values.items() if i.number != item.number
                }
            else:
                self.listings.clear()
                self.replacements.clear()
            if (known := self.items.pop(item.number, None)) and known.body is not None:
                self.weight -= known.weight
                versions = self.versions.pop(known.identity, [])
                if others := [version for version in versions if version is not known]:
                    self.versions[known.identity] = others

    def trim(self) -> None:
        """Keep only what recent checkpoints use, each time the cache has doubled."""
        if self.weight <= self.trim_at:
            return
        used = numbers_in(ref for manifest in self.manifests.values() for ref in manifest.refs())
        if self.trim_at:
            unused = [item for item in self.items.values() if item.number not in used]
            self.discard([item for item in unused if item.kind != SOURCES])
        self.weight = sum(item.weight for item in self.items.values())
        self.trim_at = 2 * self.weight + 1_000_000


class Caches:
    """The caches of the threads used last. One is taken out while a transaction works on it."""

    def __init__(self, limit: int) -> None:
        self.limit, self.weight = limit, 0
        self.entries: OrderedDict[str, Cache] = OrderedDict()
        self.lock = threading.Lock()

    @staticmethod
    def weigh(cache: Cache) -> int:
        return cache.weight + 20_000

    def take(self, thread_id: str) -> Cache | None:
        with self.lock:
            if cache := self.entries.pop(thread_id, None):
                self.weight -= self.weigh(cache)
            return cache

    def give(self, thread_id: str, cache: Cache) -> None:
        cache.trim()
        with self.lock:
            self.entries[thread_id] = cache
            self.weight += self.weigh(cache)
            while self.weight > self.limit and len(self.entries) > 1:
                self.weight -= self.weigh(self.entries.popitem(last=False)[1])
