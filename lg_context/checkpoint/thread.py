"""One thread inside one transaction: its record, its items and its checkpoints."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from lg_context.checkpoint.backends.base import Address, Transaction, batches
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.references import Envelope, Gate, Manifest, Ref, Runs, damaged
from lg_context.checkpoint.codec.verbatim import verbatim
from lg_context.checkpoint.items import MESSAGES, Cache, Item, Listing, remember


@dataclass
class State:
    """A thread's row in `lg_context_threads`. It holds ids and names, never text."""

    version: int = fmt.VERSION
    epoch: str = field(default_factory=lambda: uuid4().hex)
    """Changes whenever an item does, which tells other processes to drop their caches."""
    erasures: int = 0
    counts: list[int] = field(default_factory=lambda: [0] * fmt.LANES)
    converted: bool = False
    """Whether none of the thread's rows is in the stock format."""
    watched: list[str] = field(default_factory=list)
    """The channels that have received a RemoveMessage."""
    holders: list[str] = field(default_factory=list)
    held: list[str | int] = field(default_factory=list)
    """Messages that were removed while another channel held them."""
    undecided: list[Any] = field(default_factory=list)
    """What subgraphs dropped before their parents' checkpoints had arrived."""
    fence: str = ""
    """What is written under an older checkpoint than this may predate an erasure."""
    purged_at: str | None = None
    """Set from a purge until a run shows that it has read the thread since."""
    redacted_lengths: list[int] = field(default_factory=list)


class Thread:
    def __init__(
        self, tx: Transaction, id: str, serde: SerializerProtocol, cache: Cache | None = None
    ) -> None:
        self.tx, self.id = tx, id
        self.use(serde)
        self.stored = tx.state(id)
        fields = json.loads(self.stored) if self.stored else {}
        fmt.check_version(fields.get("version", fmt.VERSION))
        self.state = State(**fields)
        epoch = self.state.epoch
        self.cache = cache if cache and cache.epoch == epoch else Cache(epoch)
        self.erased: set[str] | None = None
        """Once this transaction has erased anything, the ids of the messages among it."""
        self.rewritten = False
        """Whether it changed rows of the saver's that may have held text."""
        self.deleted = False
        self.tasks: list[Any] = []

    def use(self, serde: SerializerProtocol) -> None:
        self.serde = serde
        self.tx.saver.serde = self.gate = Gate(serde)

    @contextmanager
    def rewriting(self) -> Iterator[None]:
        """Work on stored values without needing, or losing, the classes that they were made of."""
        serde = self.serde
        self.use(verbatim(serde))
        self.cache = Cache(self.state.epoch)
        yield
        self.use(serde)
        self.cache = Cache(self.state.epoch)

    def save(self) -> None:
        self.state.erasures += self.erased is not None
        state = json.dumps(vars(self.state), separators=(",", ":"))
        if state != self.stored and not self.deleted:
            self.tx.run(
                "INSERT INTO lg_context_threads VALUES (?, ?) "
                "ON CONFLICT (thread_id) DO UPDATE SET state = excluded.state",
                (self.id, state),
            )

    def note_erasure(self, ids: Iterable[str | None] = ()) -> None:
        self.erased = (self.erased or set()).union(filter(None, ids))

    # Checkpoints

    @property
    def config(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self.id}}

    def get(self, ns: str, checkpoint_id: str = "") -> CheckpointTuple | None:
        saved = self.tx.saver.get_tuple(Address(self.id, ns, checkpoint_id).config)
        if saved and (manifest := fmt.manifest_of(saved)):
            remember(self.cache.manifests, (ns, manifest.checkpoint["id"]), manifest)
        elif saved:
            self.state.converted = False
        return saved

    def is_converted(self) -> bool:
        """A stock saver may have finished a run here since the thread was converted."""
        if self.state.converted:
            self.get("")
        return self.state.converted

    def manifest(self, ns: str, checkpoint_id: str) -> Manifest | None:
        if checkpoint_id and (ns, checkpoint_id) not in self.cache.manifests:
            self.get(ns, checkpoint_id)
        return self.cache.manifests.get((ns, checkpoint_id))

    def history(self) -> Iterator[tuple[Address, CheckpointTuple]]:
        """All checkpoints, oldest first."""
        for address in reversed(self.tx.find(self.config)):
            if saved := self.get(address.ns, address.id):
                yield address, saved

    def put(self, config: RunnableConfig, manifest: Manifest, metadata: Any) -> None:
        envelope = Envelope(manifest)
        self.tx.put(config, envelope, metadata, envelope["channel_versions"])
        remember(self.cache.manifests, (Address.of(config).ns, envelope["id"]), manifest)

    # Items

    def dumps(self, value: Any) -> bytes:
        type_, data = self.serde.dumps_typed(value)
        return b"%s\0%s" % (type_.encode(), data)

    def loads(self, body: bytes) -> Any:
        type_, _, data = body.partition(b"\0")
        return self.serde.loads_typed((type_.decode(), data))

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
                        item.fill(body, self.loads(body))
                    self.cache.add(item)
            items.append(item)
        return sorted(items, key=lambda item: item.number)

    def with_keys(self, keys: Collection[str]) -> list[Item]:
        """All versions of these ids, erased ones too. Their bodies may not be loaded."""
        if not any(self.state.counts):
            return []
        return [
            i for marks, batch in batches(keys) for i in self.select(f"key IN ({marks})", batch)
        ]

    def erased_keys(self) -> set[str]:
        where = "thread_id = ? AND key IS NOT NULL AND shape IS NOT NULL"
        found = self.tx.rows(f"SELECT key FROM lg_context_items WHERE {where}", [self.id])
        return {row[0] for row in found}

    def load(self, numbers: Sequence[int]) -> list[Item]:
        known = self.cache.items
        for marks, batch in batches(sorted(set(numbers).difference(known))):
            if len(self.select(f"number IN ({marks})", batch, bodies=True)) < len(batch):
                raise damaged("a checkpoint refers to an item that is missing")
        return list(map(known.__getitem__, numbers))

    def loaded(self, items: Iterable[Item]) -> list[Item]:
        return self.load([item.number for item in items])

    def listing(self, runs: Runs) -> Listing:
        if known := self.cache.listings.get(tuple(runs)):
            return known
        items = self.load(fmt.expand(runs))
        whole = all(item.shape is None for item in items)
        return self.note_listing(Listing(runs, items, [item.state for item in items], whole))

    def note_listing(self, listing: Listing) -> Listing:
        if len(listing.items) > 4:  # A step's few new messages must not push out the whole chat.
            remember(self.cache.listings, tuple(listing.runs), listing)
        return listing

    def messages_in(self, holes: Iterable[Runs]) -> list[Item]:
        return [item for item in self.load(fmt.expand(*holes)) if item.kind in MESSAGES]

    def template(self, ref: Ref) -> Any:
        """A value without the messages and records that fill its holes."""
        if (head := fmt.head_of(ref)) is None:
            return None
        value = self.load([head])[0].value
        return value[0] if fmt.holes_of(ref) else value

    def add(
        self, lane: int, kind: str, key: str | None, body: bytes | None, shape: Any = None
    ) -> Item:
        """Store a new item. With no body, it is erased from the start."""
        self.state.counts[lane] += 1
        number = self.state.counts[lane] * fmt.LANES + lane
        item = Item(number, kind, key, None if body else shape or {})
        if body:
            item.fill(body, self.loads(body))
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
        self.state.epoch = self.cache.epoch = uuid4().hex
        self.cache.discard(items)
        for marks, batch in batches([item.number for item in items]):
            where = f"thread_id = ? AND number IN ({marks})"
            self.tx.wipe(where, [self.id, *batch])
            self.tx.run(f"DELETE FROM lg_context_items WHERE {where}", [self.id, *batch])

    def replace(self, item: Item, *, value: Any = None, shape: Any = None) -> None:
        """Destroy an item's body, and give it another value, or the shape of an erased item."""
        self.delete([item])
        if shape is None:
            body = self.dumps(value)
            item.fill(body, self.loads(body))
        else:
            item.empty(shape)
        self.insert(item)
        self.cache.add(item)
