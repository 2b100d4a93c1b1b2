"""The cache in a SQLite file.

Deleting a row can leave copies of its neighbours in the file, even under `secure_delete`. So a
body's row is never deleted or resized: it is zeroed in place, and later holds another body.
"""

import sqlite3
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from lg_context.cache.recent import Recent
from lg_context.cache.records import Entry, Place
from lg_context.cache.store import CANDIDATES, Store
from lg_context.cache.tables import PREFIX, SCHEMA, Sql, create, marks

if TYPE_CHECKING:
    from lg_context.cache.index import Index

MEMORY = ":memory:"
_SCHEMA = SCHEMA.format(serial="INTEGER PRIMARY KEY AUTOINCREMENT", blob="BLOB") + (
    ";CREATE TABLE @blanks (size INTEGER, body INTEGER, PRIMARY KEY (size, body)) WITHOUT ROWID"
)
_PRAGMAS = ("synchronous = NORMAL", "secure_delete = ON", "temp_store = 2")
_PAGE = 2000


class SqliteStore(Store):
    def __init__(self, path: str, ttl: float | None, max_entries: int) -> None:
        super().__init__(ttl, max_entries)
        self._path = None if path.startswith(MEMORY) else Path(path).expanduser().absolute()
        self.location = str(self._path or MEMORY + uuid4().hex)
        self._lock = RLock()
        self._connection: sqlite3.Connection | None = None
        self._indexes: Recent[bytes, Index] = Recent(4 * max_entries)

    @contextmanager
    def session(self, *, exclusive: bool = False) -> Iterator[Sql]:
        with self._lock:
            connection = self._connection or self._open()
            if not exclusive:
                yield self._sql
                return
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                yield self._sql

    def _sql(self, statement: str, /, *parameters: Any) -> list[Any]:
        assert self._connection is not None
        return self._connection.execute(statement.replace("@", PREFIX), parameters).fetchall()

    def _open(self) -> sqlite3.Connection:
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        self._connection = sqlite3.connect(
            self._path or MEMORY, isolation_level=None, check_same_thread=False
        )
        weakref.finalize(self, self._connection.close)
        try:
            self._use_wal()
            for pragma in _PRAGMAS:
                self._sql(f"PRAGMA {pragma}")
            with self.session(exclusive=True) as sql:
                create(sql, _SCHEMA)
        except BaseException:
            self.close()
            raise
        return self._connection

    def _use_wal(self) -> None:
        """When two processes make a new file, SQLite refuses one this switch without waiting."""
        deadline = time.monotonic() + 5
        while True:
            try:
                self._sql("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._connection = None
            self._indexes = Recent(4 * self.max_entries)

    def _keep(self, sql: Sql, body: bytes) -> int:
        # Four sizes to each doubling, so that a blank row soon fits again.
        step = max(1 << len(body).bit_length() >> 3, 128)
        body += bytes(-len(body) % step)
        for (blank,) in sql("SELECT body FROM @blanks WHERE size = ? LIMIT 1", len(body)):
            sql("DELETE FROM @blanks WHERE size = ? AND body = ?", len(body), blank)
            sql("UPDATE @bodies SET body = ? WHERE id = ?", body, blank)
            return int(blank)
        return super()._keep(sql, body)

    def _release(self, sql: Sql, bodies: list[int]) -> None:
        these = f"WHERE id IN ({marks(bodies)})"
        sql(f"INSERT INTO @blanks SELECT length(body), id FROM @bodies {these}", *bodies)
        sql(f"UPDATE @bodies SET body = zeroblob(length(body)) {these}", *bodies)

    def _scrub(self, entries: list[int]) -> None:
        with self.session() as sql:
            for index in self._indexes.values():
                index.discard(entries)
            [(busy, _, _)] = sql("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise sqlite3.OperationalError(
                f"The entries are gone from the cache, but {self.location}-wal may still hold "
                "them, because another connection is reading. Let it finish, and erase again."
            )

    def _search(self, sql: Sql, place: Place) -> list[Entry]:
        from lg_context.cache.index import Index

        index = self._indexes.take(place.shelf)
        if index is None or index.worn:
            index = Index()
        # Ids only rise, so this also finds what other processes have stored.
        newer = "e.shelf = ? AND e.id > ? ORDER BY e.id LIMIT ?"
        while page := self._live(sql, newer, place.shelf, index.last, _PAGE):
            index.add(page)
        ids = index.nearest(place.vector, CANDIDATES)
        found = self._live(sql, f"e.id IN ({marks(ids)})", *ids)
        if len(found) < len(ids) * 2 / 3 and index.searches:  # Much has been dropped: start anew.
            return self._search(sql, place)
        index.searches += 1
        self._indexes.put(place.shelf, index, len(index))
        return found
