"""SQLite.

Deleting or resizing a row makes SQLite move its neighbours and leave stale copies of them, even
with `secure_delete`. So bodies have a table of their own, which is only appended to, and are
overwritten in place with as many zeros.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from contextvars import copy_context
from pathlib import Path
from typing import Any

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.utils import search_where

from lg_context.checkpoint.backends.base import Database, T, Transaction, Workers, refuse_on_loop

QUICK_REWRITE_BYTES = 16_000_000
"""A file of up to this size is rewritten in about a tenth of a second."""
REWRITE_SECONDS = 600
"""How long a writer waits for the lock while a larger one is rewritten."""

SCHEMA = """
BEGIN {lock};
CREATE TABLE IF NOT EXISTS {db}.lg_context_threads (
    thread_id TEXT PRIMARY KEY, state TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS {db}.lg_context_items (
    thread_id TEXT NOT NULL, number INTEGER NOT NULL, kind TEXT NOT NULL, key TEXT, shape TEXT,
    body INTEGER, PRIMARY KEY (thread_id, number)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS {db}.lg_context_keys
    ON lg_context_items (thread_id, key, kind, shape, body) WHERE key IS NOT NULL;
CREATE INDEX IF NOT EXISTS {db}.lg_context_derived
    ON lg_context_items (thread_id, kind, key, shape, body) WHERE kind IN ('derived', 'summary');
CREATE TABLE IF NOT EXISTS {db}.lg_context_bodies (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS {db}.lg_context_tasks (
    kind TEXT, thread_id TEXT, token TEXT, address TEXT,
    PRIMARY KEY (kind, thread_id, token)) WITHOUT ROWID;
COMMIT;
"""


class BoundSaver(SqliteSaver):
    def __init__(self, conn: sqlite3.Connection, has_task_path: bool) -> None:
        self.conn, self._has_task_path = conn, has_task_path

    def cursor(self, transaction: bool = True) -> Any:
        return closing(self.conn.cursor())


class SqliteTransaction(Transaction):
    WRITES, BLOB = "writes", "value"
    BODY = "(SELECT data FROM lg_context_bodies WHERE id = body)"
    RUN_ID = "json_extract(CAST(metadata AS TEXT), '$.run_id')"
    SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    has_files = True

    def __init__(self, conn: sqlite3.Connection, saver: Any) -> None:
        self.conn, self.saver = conn, saver

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[Any]:
        return self.conn.execute(sql, params).fetchall()

    def run(self, sql: str, *params: Sequence[Any]) -> None:
        self.conn.executemany(sql, params)

    def where(self, config: Any, filter: Any, before: Any) -> tuple[str, Sequence[Any]]:
        return search_where(config, filter, before)

    def keep(self, body: bytes) -> Any:
        return self.conn.execute("INSERT INTO lg_context_bodies VALUES (NULL, ?)", [body]).lastrowid

    def wipe(self, where: str, params: Sequence[Any]) -> None:
        self.run(
            "UPDATE lg_context_bodies SET data = zeroblob(length(data)) "
            f"WHERE id IN (SELECT body FROM lg_context_items WHERE {where})",
            params,
        )


class Sqlite(Database):
    has_files = True

    def __init__(self, conn: sqlite3.Connection, lock: Any) -> None:
        self.conn, self.lock = conn, lock
        self.has_task_path = True
        self.worker = Workers(1)

    def setup(self, *, asked: bool) -> None:
        self.create_tables()
        self.is_ready = True

    def create_tables(self) -> None:
        with self.lock:
            saver = SqliteSaver(self.conn)
            # Of processes that switch a new file to WAL at once, some fail without waiting.
            persist(saver.setup, 5)
            self.has_task_path = saver._has_task_path
            if self.conn.execute("PRAGMA table_info(lg_context_tasks)").fetchall():
                return
            try:
                self.conn.executescript(SCHEMA.format(db="main", lock="IMMEDIATE"))
            except sqlite3.OperationalError as error:
                self.conn.rollback()
                if error.sqlite_errorcode != sqlite3.SQLITE_READONLY:
                    raise
                self.conn.executescript(SCHEMA.format(db="temp", lock=""))

    def bind(self) -> Transaction:
        return SqliteTransaction(self.conn, BoundSaver(self.conn, self.has_task_path))

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Transaction]:
        with self.lock:
            self.conn.commit()
            if write:
                # Also clears the copy that is left when a table outgrows its first page.
                self.conn.execute("PRAGMA secure_delete = ON")
            try:
                self.conn.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            except sqlite3.OperationalError:
                # SQLite tries less often the longer it waits, so busy writers can starve one.
                with self.impatient() as usual:
                    patience = REWRITE_SECONDS if self.is_being_rewritten() else 3 * usual
                    persist(lambda: self.conn.execute("BEGIN IMMEDIATE"), patience)
            with self.conn:
                yield self.bind()

    def is_large(self) -> bool:
        return bool(self.conn.execute(SqliteTransaction.SIZE).fetchone()[0] > QUICK_REWRITE_BYTES)

    def is_being_rewritten(self) -> bool:
        due = "SELECT 1 FROM lg_context_tasks WHERE kind = 'rebuild' LIMIT 1"
        return self.is_large() and bool(self.conn.execute(due).fetchall())

    def for_slow_rewrite(self) -> Callable[[], AbstractContextManager[Database]] | None:
        with self.lock:
            path = self.conn.execute("PRAGMA database_list").fetchall()[0][2]
            # A connection of another driver, as for SQLCipher, cannot be opened a second time.
            if not (path and isinstance(self.conn, sqlite3.Connection) and self.is_large()):
                return None

        @contextmanager
        def reopened() -> Iterator[Database]:
            with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=rw", uri=True)) as conn:
                yield Sqlite(conn, nullcontext())

        return reopened

    @contextmanager
    def impatient(self) -> Iterator[float]:
        """Wait only briefly for locks. Gives the seconds that the connection usually waits."""
        usual = self.conn.execute("PRAGMA busy_timeout").fetchone()[0]
        self.conn.execute("PRAGMA busy_timeout = 10")
        try:
            yield usual / 1000
        finally:
            self.conn.execute(f"PRAGMA busy_timeout = {usual}")

    def rebuild(self) -> None:
        with self.transaction(write=True) as tx:
            live = "SELECT body FROM lg_context_items WHERE body IS NOT NULL"
            tx.run(f"DELETE FROM lg_context_bodies WHERE id NOT IN ({live})", ())
        with self.lock:
            self.conn.execute("VACUUM")

    def truncate(self, patience: float) -> None:
        def attempt() -> None:
            with self.lock, self.impatient():
                busy = self.conn.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            if busy:
                raise sqlite3.OperationalError("database is locked by another connection")

        persist(attempt, patience)

    async def acall(self, work: Callable[[], T]) -> T:
        return await self.worker.start(work)


class AsyncSqlite(Sqlite):
    """Runs each whole operation on aiosqlite's thread: one hop, and not one for each statement."""

    def __init__(self, saver: Any) -> None:
        self.owner, self.lock = saver, nullcontext()

    def call(self, work: Callable[[], T]) -> T:
        refuse_on_loop(self.owner.loop)
        return asyncio.run_coroutine_threadsafe(self.acall(work), self.owner.loop).result()

    async def acall(self, work: Callable[[], T]) -> T:
        async with self.owner.lock:
            if self.owner.conn._connection is None and self.owner.conn._running:
                await self.owner.conn
            self.conn = self.owner.conn._conn
            return await self.owner.conn._execute(copy_context().run, work)  # type: ignore[no-any-return]


def persist(attempt: Callable[[], object], patience: float) -> None:
    deadline = time.monotonic() + patience
    while True:
        try:
            attempt()
            return
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() >= deadline:
                raise
        time.sleep(0.002)
