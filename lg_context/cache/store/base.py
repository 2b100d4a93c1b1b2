"""What the cache does alike on SQLite and Postgres. Every method blocks."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any

from lg_context.cache.digests import digest
from lg_context.cache.entries import Entry, Hit, Key, Origin, Place
from lg_context.cache.store import sources
from lg_context.cache.store.tables import COUNTERS, JOINED, Query, column
from lg_context.messages.matching import Matcher
from lg_context.messages.targets import Targets, as_list
from lg_context.storage.sql import BATCH, batches, placeholders

CANDIDATES = 128
"""How many entries a vector search returns. A shelf with no more than this needs no index."""
STATS = (*COUNTERS, "audits", "audits_wrong")
ASKED_FOR = 30 * 24 * 3600  # For so many seconds a second lookup is known for a regeneration.
GRACE = 3600
"""Eviction goes by the time of last use, plus this many seconds for each doubling of hits."""


class Store(ABC):
    location: str

    def __init__(self, ttl: float | None, max_entries: int) -> None:
        self.ttl = ttl
        self.max_entries = max_entries

    @abstractmethod
    def session(self, *, exclusive: bool = False) -> AbstractContextManager[Query]:
        """Open a session. An exclusive one is a transaction, and only one runs at a time."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _search(self, sql: Query, place: Place) -> list[Entry]:
        """Use the vector index to fetch unexpired entries of the shelf that are near `place`."""

    @abstractmethod
    def _release(self, sql: Query, bodies: list[int]) -> None: ...

    def _keep(self, sql: Query, body: bytes) -> int:
        return int(sql("INSERT INTO @bodies (body) VALUES (?) RETURNING id", body)[0][0])

    def _index(self, sql: Query, entry: int, place: Place) -> None:  # noqa: B027
        """Add a new entry to the database's own vector index, if it has one."""

    def _scrub(self, entries: list[int]) -> None:  # noqa: B027
        """Remove the last traces of dropped entries, after the commit."""

    @property
    def cutoff(self) -> float:
        return 0.0 if self.ttl is None else time.time() - self.ttl

    def _live(self, sql: Query, where: str, *parameters: Any) -> list[Entry]:
        # Adding 0 keeps the database from using the index on `created`, which matches nearly all.
        query = f"SELECT e.id, b.body FROM {JOINED} WHERE e.created + 0 > ? AND {where}"
        return [Entry(*row) for row in sql(query, self.cutoff, *parameters)]

    def find(self, key: Key) -> Entry | None:
        with self.session() as sql:
            return next(iter(self._live(sql, "e.key = ?", key.exact)), None)

    def is_asked_again(self, thread_id: str, message_id: str) -> bool:
        """Record that a message was looked up, and say whether it had been before."""
        now, question = time.time(), digest(thread_id, message_id).hex()
        with self.session() as sql:
            sql("DELETE FROM @asked WHERE time < ?", now - ASKED_FOR)
            new = "INSERT INTO @asked VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1"
            return not sql(new, question, now)

    def drop_if_undone(self, entry: Entry, origin: Origin) -> bool:
        """Drop an entry that this very thread made from messages that it no longer has."""
        made = "SELECT source_count, source_digest FROM @entries WHERE id = ? AND thread = ?"
        with self.session() as sql:
            rows = sql(made, entry.id, digest(origin.thread_id))
        is_undone = any(seen != digest(origin.message_ids[:count]) for count, seen in rows)
        if is_undone:
            with self.session(exclusive=True) as sql:
                self._drop(sql, [entry.id])
        return is_undone

    def near(self, place: Place) -> list[Entry]:
        with self.session() as sql:
            beyond = "SELECT id FROM @entries WHERE shelf = ? ORDER BY id LIMIT 1 OFFSET ?"
            if sql(beyond, place.shelf, CANDIDATES):
                return self._search(sql, place)
            return self._live(sql, "e.shelf = ?", place.shelf)

    def latest(self, space: bytes, count: int) -> list[Entry]:
        with self.session() as sql:
            return self._live(sql, "e.space = ? ORDER BY e.id DESC LIMIT ?", space, count)

    def probes(self, space: bytes, vectors: bytes | None = None) -> bytes | None:
        """Get a model's stored probe vectors, after storing `vectors` if there are none yet."""
        with self.session() as sql:
            if vectors is not None:
                sql("INSERT INTO @spaces VALUES (?, ?) ON CONFLICT DO NOTHING", space, vectors)
            rows = sql("SELECT probes FROM @spaces WHERE space = ?", space)
            return rows[0][0] if rows else None

    def count(self, hit: Hit | None) -> None:
        """Count a lookup, and the use of the entry that answered it."""
        with self.session() as sql:
            _add(sql, f"{hit.layer}_hits" if hit else "misses", 1)
            if hit is not None:
                for (hits,) in sql("SELECT hits FROM @entries WHERE id = ?", hit.entry.id):
                    worth = time.time() + GRACE * math.log2(hits + 2)
                    use = "UPDATE @entries SET hits = hits + 1, worth = ? WHERE id = ?"
                    sql(use, worth, hit.entry.id)

    def counters(self) -> dict[str, int]:
        with self.session() as sql:
            return dict(
                sql(f"SELECT name, value FROM @meta WHERE name IN ({placeholders(STATS)})", *STATS)
            )

    def entry(self, id_: int) -> Entry | None:
        with self.session() as sql:
            return next(iter(self._live(sql, "e.id = ?", id_)), None)

    def tally(
        self, space: bytes, counts: dict[str, int], totals: dict[str, int] | None = None
    ) -> None:
        """Add to one embedding model's counts of trials, and to the cache's own totals."""
        named = {f"{space.hex()}:{name}": count for name, count in counts.items()} | (totals or {})
        with self.session() as sql:
            for name, count in named.items():
                added = "ON CONFLICT (name) DO UPDATE SET value = @meta.value + excluded.value"
                sql(f"INSERT INTO @meta VALUES (?, ?) {added}", name, count)

    def tallies(self, space: bytes) -> dict[str, int]:
        with self.session() as sql:
            rows = sql("SELECT name, value FROM @meta WHERE name LIKE ?", f"{space.hex()}:%")
        return {name.partition(":")[2]: count for name, count in rows}

    def halve(self, space: bytes) -> None:
        with self.session() as sql:
            sql("UPDATE @meta SET value = (value + 1) / 2 WHERE name LIKE ?", f"{space.hex()}:%")

    def most_used(self, limit: int) -> list[tuple[Entry, int, float]]:
        with self.session() as sql:
            chosen = "SELECT id FROM @entries WHERE created > ? ORDER BY hits DESC, id DESC LIMIT ?"
            query = (
                f"SELECT e.id, b.body, hits, created FROM {JOINED} WHERE e.id IN ({chosen}) "
                "ORDER BY hits DESC, e.id DESC"
            )
            rows = sql(query, self.cutoff, limit)
            return [(Entry(id_, body), hits, created) for id_, body, hits, created in rows]

    def insert(self, key: Key, body: bytes, origin: Origin, place: Place | None) -> int | None:
        """Store an entry and return its id, or None if it exists or an erasure outdated it."""
        now = time.time()
        thread = None if origin.thread_id is None else digest(origin.thread_id)
        with self.session(exclusive=True) as sql:
            if sources.stale(sql, thread, origin.time) or self._live(sql, "e.key = ?", key.exact):
                return None
            self._make_room(sql, key)
            made_from = sources.add(sql, thread, origin.message_ids) if thread else (None,) * 3
            space, shelf = place[:2] if place else (None, None)
            row = key.exact, self._keep(sql, body), key.user, space, shelf, now, now, thread
            [(entry,)] = sql(
                "INSERT INTO @entries (key, body, owner, space, shelf, created, worth, thread, "
                "last_source, source_count, source_digest) VALUES (?,?,?,?,?,?,?,?,?,?,?) "
                "RETURNING id",
                *row,
                *made_from,
            )
            _add(sql, "entries", 1)
            if place:
                self._index(sql, entry, place)
            return int(entry)

    def _make_room(self, sql: Query, key: Key) -> None:
        expired = "SELECT id FROM @entries WHERE created <= ? ORDER BY created LIMIT ?"
        same = "SELECT id FROM @entries WHERE key = ?"
        self._drop(sql, column(sql(expired, self.cutoff, BATCH) + sql(same, key.exact)))
        [(count,)] = sql("SELECT value FROM @meta WHERE name = 'entries'")
        if (excess := count + 1 - self.max_entries) > 0:
            self._drop(sql, column(sql("SELECT id FROM @entries ORDER BY worth LIMIT ?", excess)))

    def _drop(self, sql: Query, entries: list[int]) -> None:
        for marks, batch in batches(entries):
            drop = f"DELETE FROM @entries WHERE id IN ({marks}) RETURNING body, thread"
            rows = sql(drop, *batch)
            self._release(sql, column(rows))
            _add(sql, "entries", -len(rows))
            for thread in {thread for _, thread in rows if thread}:
                if not sql("SELECT 1 FROM @entries WHERE thread = ? LIMIT 1", thread):
                    sql("DELETE FROM @sources WHERE thread = ?", thread)

    def _holding(self, sql: Query, text: Targets, entries: list[int]) -> list[int]:
        matcher = Matcher(as_list(text))
        return [
            row[0]
            for marks, batch in batches(entries)
            for row in sql(f"SELECT e.id, b.body FROM {JOINED} WHERE e.id IN ({marks})", *batch)
            if Entry(*row).holds(matcher)
        ]

    def _remove(self, choose: Callable[[Query], list[int]]) -> int:
        with self.session(exclusive=True) as sql:
            entries = choose(sql)
            self._drop(sql, entries)
        # This runs even with no entries, since one that was evicted earlier may have left traces.
        self._scrub(entries)
        return len(entries)

    def invalidate(self, entry: int | None, owners: Sequence[bytes], text: str | None) -> int:
        """Remove the entries that meet every condition given."""

        def choose(sql: Query) -> list[int]:
            where = "1 = 1" if entry is None else f"id = {entry:d}"
            where += f" AND owner IN ({placeholders(owners)})" if owners else ""
            entries = column(sql(f"SELECT id FROM @entries WHERE {where}", *owners))
            return entries if text is None else self._holding(sql, text, entries)

        return self._remove(choose)

    def erase(
        self,
        thread_id: str,
        message_ids: Collection[str] | None,
        text: Targets | None,
        dry_run: bool,
    ) -> int:
        thread = digest(thread_id)

        def choose(sql: Query) -> list[int]:
            made = dict(sql("SELECT id, last_source FROM @entries WHERE thread = ?", thread))
            reached = [0] if message_ids is None and text is None else []
            if made:
                reached += sources.rows(sql, thread, message_ids or ())
                holding = self._holding(sql, text, list(made)) if text else ()
                reached += (made[entry] for entry in holding)
            if not dry_run:
                sources.note_erasure(sql, thread)
            first = min(reached, default=math.inf)
            return [entry for entry, last_source in made.items() if last_source >= first]

        if not dry_run:
            return self._remove(choose)
        with self.session() as sql:
            return len(choose(sql))


def _add(sql: Query, counter: str, amount: int) -> None:
    sql("UPDATE @meta SET value = value + ? WHERE name = ?", amount, counter)
