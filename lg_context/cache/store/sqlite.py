"""The cache in a SQLite file.

A body's row is never deleted or resized, for the reason that `storage.sqlite` gives. It is zeroed
and listed in `blanks`, and later holds another body of the same padded size.
"""

import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING
from uuid import uuid4

from lg_context.cache.entries import Entry, Place
from lg_context.cache.store.base import CANDIDATES, Store
from lg_context.cache.store.tables import PREFIX, SCHEMA, Query, create
from lg_context.recent import Recent
from lg_context.storage import sqlite
from lg_context.storage.sql import placeholders

if TYPE_CHECKING:
    from lg_context.cache.store.bit_index import Index

MEMORY = ":memory:"
_SCHEMA = SCHEMA.format(serial="INTEGER PRIMARY KEY AUTOINCREMENT", blob="BLOB") + (
    ";CREATE TABLE @blanks (size INTEGER, body INTEGER, PRIMARY KEY (size, body)) WITHOUT ROWID"
)
_PRAGMAS = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY"
"""NORMAL is enough, as a lost entry is only a miss. Temporary files would hold copies of text."""
_PAGE = 2000
"""Entries read at once while an index is built, so that their bodies are never all in memory."""
_INDEXED = 4
"""The indexes may hold this many times `max_entries`, as dropped entries stay in them a while."""


class SqliteStore(Store):
    def __init__(self, path: str, ttl: float | None, max_entries: int) -> None:
        super().__init__(ttl, max_entries)
        self._path = None if path.startswith(MEMORY) else Path(path).expanduser().absolute()
        self.location = str(self._path or MEMORY + uuid4().hex)
        self._lock = RLock()
        self._connection: sqlite3.Connection | None = None
        self._indexes: Recent[bytes, Index] = Recent(_INDEXED * max_entries, len)

    @contextmanager
    def session(self, *, exclusive: bool = False) -> Iterator[Query]:
        with self._lock:
            connection = self._connected()
            if exclusive:
                sqlite.begin(connection, write=True)
            with connection if exclusive else nullcontext():
                yield Query(sqlite.SqliteSql(connection))

    def _connected(self) -> sqlite3.Connection:
        if self._connection is not None:
            return self._connection
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        conn = sqlite3.connect(self._path or MEMORY, isolation_level=None, check_same_thread=False)
        weakref.finalize(self, conn.close)
        sqlite.retry_while_locked(lambda: conn.executescript(_PRAGMAS), sqlite.PATIENCE)
        sqlite.begin(conn, write=True)
        with conn:
            create(Query(sqlite.SqliteSql(conn)), _SCHEMA)
        self._connection = conn
        return conn

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._connection = None
            self._indexes = Recent(_INDEXED * self.max_entries, len)

    def _keep(self, sql: Query, body: bytes) -> int:
        # Bodies are padded to one of a few sizes, four for each doubling, so that a blank row is
        # soon the right size for a new body.
        step = max(1 << len(body).bit_length() >> 3, 128)
        body += bytes(-len(body) % step)
        for (blank,) in sql("SELECT body FROM @blanks WHERE size = ? LIMIT 1", len(body)):
            sql("DELETE FROM @blanks WHERE size = ? AND body = ?", len(body), blank)
            sql("UPDATE @bodies SET body = ? WHERE id = ?", body, blank)
            return int(blank)
        return super()._keep(sql, body)

    def _release(self, sql: Query, bodies: list[int]) -> None:
        these = f"id IN ({placeholders(bodies)})"
        sql(f"INSERT INTO @blanks SELECT length(body), id FROM @bodies WHERE {these}", *bodies)
        sqlite.zero(sql.sql, f"{PREFIX}bodies", "body", these, bodies)

    def _scrub(self, entries: list[int]) -> None:
        with self._lock:
            for index in self._indexes.values():
                index.discard(entries)
            try:
                sqlite.truncate_log(self._connected(), self._lock, sqlite.PATIENCE)
            except sqlite3.OperationalError as error:
                raise sqlite3.OperationalError(
                    f"The entries are gone from the cache, but {self.location}-wal may still hold "
                    f"them ({error}). Let any reader finish, and erase again."
                ) from error

    def _search(self, sql: Query, place: Place) -> list[Entry]:
        from lg_context.cache.store.bit_index import Index

        index = self._indexes.take(place.shelf)
        if index is None or index.worn:
            index = Index()
        # Ids only rise, so this also adds what other processes have stored since the last search.
        newer = "e.shelf = ? AND e.id > ? ORDER BY e.id LIMIT ?"
        while page := self._live(sql, newer, place.shelf, index.last, _PAGE):
            index.add(page)
        ids = index.nearest(place.vector, CANDIDATES)
        found = self._live(sql, f"e.id IN ({placeholders(ids)})", *ids)
        # Over a third of the candidates have expired or been dropped, so rebuild the index.
        if len(found) < len(ids) * 2 / 3 and index.searches:
            return self._search(sql, place)
        index.searches += 1
        self._indexes.put(place.shelf, index)
        return found
