"""One thread inside one transaction: its row, its items and its checkpoints."""

import json
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from lg_context.checkpoint.backends.base import Address, Transaction, Write
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.messages import content_key
from lg_context.checkpoint.codec.references import (
    Envelope,
    Holdings,
    Manifest,
    Ranges,
    Ref,
    ReferenceSerde,
    damaged,
)
from lg_context.checkpoint.codec.verbatim import Verbatim, verbatim
from lg_context.checkpoint.items import MESSAGES, PACKED, Item, Listing
from lg_context.checkpoint.thread_cache import ThreadCache
from lg_context.checkpoint.thread_row import ThreadRow
from lg_context.messages.screen import Screen
from lg_context.storage.sql import batches

History = dict[Address, tuple[CheckpointTuple, Manifest]]


@dataclass(frozen=True)
class Options:
    """The arguments of `PurgingCheckpointer`."""

    channels: tuple[str, ...]
    erase_removed: bool
    erase_superseded: bool
    keep_last: int | None
    stock_format: bool
    screen: Screen | None


class Thread:
    def __init__(
        self,
        tx: Transaction,
        id: str,
        serde: SerializerProtocol,
        options: Options,
        cache: ThreadCache | None = None,
    ) -> None:
        self.tx, self.id, self.options = tx, id, options
        self.use(serde)
        self.stored = tx.state(id)
        self.row = ThreadRow.parse(self.stored)
        self.cache = cache if cache and self.agrees_with(cache) else ThreadCache(self.row.epoch)
        self.erasure = self.row.erasures + 1
        """The number that this transaction's erasure gets, if it erases anything."""
        self.erased: set[str] | None = None
        """The ids of the messages that this transaction erased. None until it erases anything."""
        self.rewritten = False
        """Whether this transaction changed the stock saver's rows, leaving stale bytes on disk."""
        self.deleted = False
        self.tasks: list[Any] = []

    @property
    def watched(self) -> list[str]:
        return [*self.options.channels, *self.row.watched]

    def agrees_with(self, cache: ThreadCache) -> bool:
        """Whether the in-memory cache still matches the database. A restored backup reuses item
        numbers, and is noticed because it lacks the last write that the cache has seen."""
        writer, size = cache.last_write
        return cache.epoch == self.row.epoch and self.row.writers.get(writer, 0) >= size

    def use(self, serde: SerializerProtocol) -> None:
        self.serde = serde
        self.tx.saver.serde = self.reference_serde = ReferenceSerde(serde)

    @contextmanager
    def verbatim(self) -> Iterator[None]:
        """Within this block, load and store values exactly, without importing their classes."""
        serde = self.serde
        self.use(verbatim(serde))
        self.cache = ThreadCache(self.row.epoch, traces=self.cache.traces)
        try:
            yield
        finally:
            self.use(serde)
            self.cache = ThreadCache(self.row.epoch, traces=self.cache.traces)

    def save(self) -> None:
        if self.erased is not None:
            self.row.count_erasure()
        state = self.row.dump()
        if state != self.stored and not self.deleted:
            self.tx.run(
                "INSERT INTO lg_context_threads VALUES (?, ?) "
                "ON CONFLICT (thread_id) DO UPDATE SET state = excluded.state",
                (self.id, state),
            )

    def note_erasure(self, ids: Iterable[str | None] = ()) -> None:
        self.erased = (self.erased or set()).union(filter(None, ids))

    @property
    def config(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self.id}}

    def get(self, ns: str, checkpoint_id: str = "") -> CheckpointTuple | None:
        saved = self.tx.saver.get_tuple(Address(self.id, ns, checkpoint_id).config)
        if saved and (manifest := fmt.manifest_of(saved)):
            self.cache.manifests[ns, manifest.checkpoint["id"]] = manifest
        elif saved:
            self.row.set_converted(False)
        return saved

    def is_converted(self) -> bool:
        """Whether the thread is in our format, and no stock saver has added a checkpoint since."""
        if self.row.converted:
            self.get("")
        return self.row.converted

    def manifest(self, ns: str, checkpoint_id: str) -> Manifest | None:
        if checkpoint_id and (ns, checkpoint_id) not in self.cache.manifests:
            self.get(ns, checkpoint_id)
        return self.cache.manifests.get((ns, checkpoint_id))

    def held_at(self, ns: str, checkpoint_id: str) -> Holdings:
        manifest = self.manifest(ns, checkpoint_id)
        return manifest.holdings() if manifest else {}

    def history(self) -> Iterator[tuple[Address, CheckpointTuple]]:
        """All checkpoints, oldest first."""
        for address in reversed(self.tx.find(self.config)):
            if saved := self.get(address.ns, address.id):
                yield address, saved

    def read_all(self) -> History:
        """All converted checkpoints with their writes, read at once, oldest first."""
        found = {
            Address.of(saved.config): (saved, manifest)
            for saved in self.tx.saver.list(self.config)
            if (manifest := fmt.manifest_of(saved))
        }
        return dict(sorted(found.items(), key=lambda entry: entry[0].id))

    def with_refs(self, writes: Iterable[Write]) -> Iterator[tuple[Write, Ref]]:
        """The writes that are in our format, each paired with its reference."""
        for write in writes:
            if isinstance(
                value := self.reference_serde.loads_typed((write.type, write.blob)), fmt.Written
            ):
                yield write, value.ref

    def put(self, config: RunnableConfig, manifest: Manifest, metadata: Any) -> None:
        envelope = Envelope(manifest)
        self.tx.put(config, envelope, metadata, envelope["channel_versions"])
        self.cache.manifests[Address.of(config).ns, envelope["id"]] = manifest

    def dumps(self, value: Any, kind: str = "") -> bytes:
        # Packing it to bytes keeps the serializer from building objects that lack their messages.
        if kind == PACKED:
            value = Verbatim(self.serde).pack(value)
        type_, data = self.serde.dumps_typed(value)
        return b"%s\0%s" % (type_.encode(), data)

    def loads(self, body: bytes, kind: str = "") -> Any:
        type_, _, data = body.partition(b"\0")
        value = self.serde.loads_typed((type_.decode(), data))
        return Verbatim(self.serde).unpack(value) if kind == PACKED else value

    def select(self, where: str, params: Sequence[Any] = (), *, bodies: bool = False) -> list[Item]:
        found = self.tx.rows(
            f"SELECT number, kind, key, shape, {self.tx.BODY if bodies else 'NULL'} AS body_ "
            f"FROM lg_context_items WHERE thread_id = ? AND {where}",
            [self.id, *params],
        )
        items = []
        for number, kind, key, shape, body in found:
            item = self.cache.items.get(number)
            if item is None:
                item = Item(number, kind, key, shape and json.loads(shape))
                if bodies:
                    if body is not None:
                        item.fill(body, self.loads(body, kind))
                    self.cache.add(item)
            items.append(item)
        return sorted(items, key=lambda item: item.number)

    def with_keys(self, keys: Collection[str]) -> list[Item]:
        """The items of all versions of these ids, erased ones too. Bodies may not be loaded."""
        if not any(self.row.counts):
            return []
        return [
            i for marks, batch in batches(keys) for i in self.select(f"key IN ({marks})", batch)
        ]

    def existing(self, numbers: Collection[int]) -> list[Item]:
        """Load the items with these numbers, skipping any that have been deleted."""
        return [
            item
            for marks, batch in batches(numbers)
            for item in self.select(f"number IN ({marks})", batch, bodies=True)
        ]

    def live_messages(self) -> list[Item]:
        return self.loaded(self.select("kind IN ('message', 'summary') AND shape IS NULL"))

    def identity(self, item: Item) -> Hashable:
        """`item.identity`, or the message's content if this thread's reducer changes ids."""
        by_content = self.row.by_content and item.is_live_message
        return content_key(item.value) if by_content else item.identity

    def load(self, numbers: Sequence[int]) -> list[Item]:
        known = self.cache.items
        for marks, batch in batches(sorted(set(numbers).difference(known))):
            if len(self.select(f"number IN ({marks})", batch, bodies=True)) < len(batch):
                raise damaged("a checkpoint refers to an item that is missing")
        return list(map(known.__getitem__, numbers))

    def loaded(self, items: Iterable[Item]) -> list[Item]:
        return self.load([item.number for item in items])

    def listing(self, ranges: Ranges) -> Listing:
        if known := self.cache.listings.get(tuple(ranges)):
            return known
        items = self.load(fmt.expand(ranges))
        whole = all(item.shape is None for item in items)
        return self.cache.keep(Listing(ranges, items, whole))

    def messages_in(self, holes: Iterable[Ranges]) -> list[Item]:
        return [item for item in self.load(fmt.expand(*holes)) if item.kind in MESSAGES]

    def template(self, ref: Ref) -> Any:
        if (head := fmt.head_of(ref)) is None:
            return None
        value = self.load([head])[0].value
        return value[0] if fmt.holes_of(ref) else value

    def add(
        self, lane: int, kind: str, key: str | None, body: bytes | None, shape: Any = None
    ) -> Item:
        """Store a new item. With no body, it is erased from the start."""
        number = self.row.next_number(lane, self.cache.name)
        item = Item(number, kind, key, None if body else shape or {})
        if body:
            item.fill(body, self.loads(body, kind))
        self.insert(item)
        self.cache.add(item)
        return item

    def insert(self, item: Item) -> None:
        self.tx.run(
            "INSERT INTO lg_context_items VALUES (?, ?, ?, ?, ?, ?)",
            (
                *(self.id, item.number, item.kind, item.key),
                None if item.shape is None else json.dumps(item.shape),
                item.body and self.tx.keep(item.body),
            ),
        )

    def delete(self, items: Collection[Item]) -> None:
        if not items:
            return
        self.cache.epoch = self.row.new_epoch()
        self.cache.discard(items)
        for marks, batch in batches([item.number for item in items]):
            where = f"thread_id = ? AND number IN ({marks})"
            self.tx.wipe(where, [self.id, *batch])
            self.tx.run(f"DELETE FROM lg_context_items WHERE {where}", [self.id, *batch])

    def replace(self, item: Item, *, value: Any = None, shape: Any = None) -> None:
        """Destroy an item's body, and give it another value, or the shape of an erased item."""
        self.delete([item])
        if shape is None:
            body = self.dumps(value, item.kind)
            item.fill(body, self.loads(body, item.kind))
        else:
            item.empty(shape)
        self.insert(item)
        self.cache.add(item)
