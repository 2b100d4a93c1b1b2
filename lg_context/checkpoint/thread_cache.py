"""What this process keeps in memory of a thread, so that a turn reads only what is new."""

import secrets
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from cachetools import LRUCache

from lg_context.checkpoint.codec.references import Manifest, Ranges, numbers_in
from lg_context.checkpoint.codec.reuse import Batches
from lg_context.checkpoint.items import LINK, SOURCES, VALUES, Item, Listing

# A step needs only its parent checkpoint and those of enclosing graphs, so four are kept.
latest_checkpoints = partial(LRUCache[Any, Any], 4)
# Writes can arrive a step or two before their checkpoint, so 32 steps leave a wide margin.
latest_steps = partial(LRUCache[Any, Any], 32)
FEW_ITEMS = 4
"""A list of up to this many items is just a step's new messages. It is not kept in `listings`,
where it would displace the whole chat."""
OWN_BYTES, SLACK_BYTES = 20_000, 1_000_000
"""The size of an empty cache, and the growth allowed on top of doubling before `trim` acts."""


@dataclass
class ThreadCache:
    """A thread's decoded items and manifests, valid while `epoch` equals that of its row."""

    epoch: str
    items: dict[int, Item] = field(default_factory=dict)
    versions: dict[Hashable, list[Item]] = field(default_factory=dict)
    listings: LRUCache[tuple[int, ...], Listing] = field(default_factory=latest_checkpoints)
    last_listing: Listing | None = None
    batches: Batches = field(default_factory=dict)
    manifests: LRUCache[tuple[str, str], Manifest] = field(default_factory=latest_checkpoints)
    last_values: dict[str, Item] = field(default_factory=dict)
    """The item that each channel stored last, which is reused if the same value recurs."""
    replacements: dict[int, list[Item]] = field(default_factory=dict)
    """For an erased message's number, the live messages that are loaded in its place."""
    traces: LRUCache[str, set[int]] = field(default_factory=latest_steps)
    """Hashes of just-erased messages by checkpoint id, to catch a raw input that arrives late."""
    replayed: LRUCache[Any, dict[str, Ranges]] = field(default_factory=latest_steps)
    """The same as `Run.replayed`, but for `update_state`, which has no run."""
    name: str = field(default_factory=lambda: secrets.token_hex(6))
    last_write: tuple[str, int] = ("", 0)
    """The last entry of the row's `writers` that this cache has seen."""
    erasures: int = 0
    weight: int = 0
    trim_at: int = 0

    def add(self, item: Item) -> None:
        self.items[item.number] = item
        self.weight += item.weight
        if item.body is not None and item.kind not in (*VALUES, SOURCES):
            self.versions.setdefault(item.identity, []).append(item)

    def keep(self, listing: Listing) -> Listing:
        if len(listing.items) > FEW_ITEMS:
            self.listings[tuple(listing.ranges)] = self.last_listing = listing
        return listing

    def discard(self, items: Iterable[Item]) -> None:
        for item in items:
            if item.kind in (*VALUES, LINK):
                last = self.last_values.items()
                self.last_values = {name: i for name, i in last if i.number != item.number}
            else:
                self.listings.clear()
                self.last_listing, self.batches, self.replacements = None, {}, {}
            if (known := self.items.pop(item.number, None)) and known.body is not None:
                self.weight -= known.weight
                versions = self.versions.pop(known.identity, [])
                if others := [version for version in versions if version is not known]:
                    self.versions[known.identity] = others

    def trim(self) -> int:
        """Return the cache's size in bytes, first dropping unused items if it has doubled."""
        if self.weight > self.trim_at:
            if self.trim_at:
                used = numbers_in(ref for each in self.manifests.values() for ref in each.refs())
                unused = [item for item in self.items.values() if item.number not in used]
                self.discard([item for item in unused if item.kind != SOURCES])
            self.weight = sum(item.weight for item in self.items.values())
            self.trim_at = 2 * self.weight + SLACK_BYTES
        return self.weight + OWN_BYTES
