"""Derived records as they are stored.

Each summary repeats the source ids of the one before it and adds more. So the ids are stored in
blocks that records share, and a record holds only its blocks' numbers and the ids left over.
"""

import hashlib
from collections.abc import Collection
from typing import Any

from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.messages import key_for
from lg_context.checkpoint.items import DERIVED, OTHERS, SOURCES, Item
from lg_context.checkpoint.thread import Thread
from lg_context.provenance import Derived, erased
from lg_context.values import clone

BLOCK = 64  # A block holds this many ids. A record stores up to 63 more itself.


def pack(thread: Thread, record: Derived) -> bytes:
    sources = list(record["sources"])
    whole = len(sources) - len(sources) % BLOCK
    blocks = [sources[start : start + BLOCK] for start in range(0, whole, BLOCK)]
    keys = [
        f"sources:{hashlib.blake2b(ascii(b).encode(), digest_size=16).hexdigest()}" for b in blocks
    ]
    known = {item.key: item for item in thread.with_keys(set(keys)) if item.kind == SOURCES}
    for key, block in zip(keys, blocks, strict=True):
        if key not in known:
            known[key] = thread.add(OTHERS, SOURCES, key, thread.dumps(block))
    ranges = fmt.compress(known[key].number for key in keys)
    return thread.dumps([{**record, "sources": sources[whole:]}, ranges])


def blocks_of(item: Item) -> list[int]:
    return fmt.expand(item.value[1])


def unpack(thread: Thread, item: Item) -> Any:
    if item.shape is not None:
        return erased({"lg_context_derived": item.key or "", "sources": [], "text": None})
    record, sources = clone(item.value[0]), []
    for block in thread.load(blocks_of(item)):
        sources += block.value
    return record | {"sources": sources + record["sources"]}


def text_of(item: Item) -> Any:
    return item.value[0]["text"]


def live(thread: Thread, kind: str = DERIVED) -> list[Item]:
    # The first condition repeats that of the partial index, or else SQLite would not use it.
    where = "kind IN ('derived', 'summary') AND kind = ? AND shape IS NULL"
    return thread.loaded(thread.select(where, [kind]))


def made_from(thread: Thread, keys: Collection[str]) -> list[Item]:
    def names_one(ids: list[str]) -> bool:
        return any(key_for(id_) in keys for id_ in ids)

    records = live(thread)
    blocks = thread.load(list({number for record in records for number in blocks_of(record)}))
    naming = {block.number for block in blocks if names_one(block.value)}
    return [
        record
        for record in records
        if names_one(record.value[0]["sources"]) or not naming.isdisjoint(blocks_of(record))
    ]
