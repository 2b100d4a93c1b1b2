"""SQLite. Items' bodies have a table of their own, for the reason that `storage.sqlite` gives."""

import asyncio
import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from langgraph.checkpoint.sqlite import SqliteSaver

from lg_context.checkpoint.backends.base import Database, T, Transaction, Workers, refuse_on_loop
from lg_context.storage import sqlite
from lg_context.upstream import sqlite_saver

QUICK_REWRITE_BYTES = 16_000_000
"""A file of up to this size is rewritten in about a tenth of a second, which a turn can bear."""
REWRITE_SECONDS = 600
"""How much longer a writer waits for the lock while a larger file is being rewritten."""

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


class SqliteTransaction(sqlite.SqliteSql, Transaction):
    WRITES, BLOB = "writes", "value"
    BODY = "(SELECT data FROM lg_context_bodies WHERE id = body)"
    RUN_ID = "json_extract(CAST(metadata AS TEXT), '$.run_id')"
    HAS_KEY = "json_extract(CAST(metadata AS TEXT), '$.' || ?) IS NOT NULL"
    SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    has_files = True

    def __init__(self, conn: sqlite3.Connection, saver: Any) -> None:
        self.conn, self.saver = conn, saver

    def matching(self, filter: Mapping[str, Any]) -> tuple[str, Sequence[Any]]:
        """Most rows are ruled out by a search of their bytes, several times faster than as JSON."""
        where, params = super().matching(filter)
        value = next(iter(filter.values()))
        if not (isinstance(value, str) and json.dumps(value) == f'"{value}"'):
            return where, params
        first = "WHERE CAST(metadata AS TEXT) LIKE ? AND"
        return where.replace("WHERE", first, 1), [f'%"{value}"%', *params]

    def keep(self, body: bytes) -> Any:
        return self.conn.execute("INSERT INTO lg_context_bodies VALUES (NULL, ?)", [body]).lastrowid

    def wipe(self, where: str, params: Sequence[Any]) -> None:
        bodies = f"id IN (SELECT body FROM lg_context_items WHERE {where})"
        sqlite.zero(self, "lg_context_bodies", "data", bodies, params)


class Sqlite(Database):
    has_files = True

    def __init__(self, conn: sqlite3.Connection, lock: Any) -> None:
        self.conn, self.lock = conn, lock
        self.worker = Workers(1)

    def setup(self, *, asked: bool) -> None:
        self.create_tables()
        self.is_ready = True

    def create_tables(self) -> None:
        with self.lock:
            self.stock = SqliteSaver(self.conn)
            # Of processes that switch a new file to a write-ahead log, some fail without waiting.
            sqlite.retry_while_locked(self.stock.setup, sqlite.PATIENCE)
            if self.conn.execute("PRAGMA table_info(lg_context_tasks)").fetchall():
                return
            try:
                self.conn.executescript(SCHEMA.format(db="main", lock="IMMEDIATE"))
            except sqlite3.OperationalError as error:
                self.conn.rollback()
                if error.sqlite_errorcode != sqlite3.SQLITE_READONLY:
                    raise
                # Empty tables of our own let a read-only stock file be read with the same SQL.
                self.conn.executescript(SCHEMA.format(db="temp", lock=""))

    @contextmanager
    def transaction(self, *, write: bool, flush: bool = True) -> Iterator[Transaction]:
        with self.lock:
            self.conn.commit()
            with nullcontext() if flush else sqlite.not_flushing(self.conn):
                sqlite.begin(self.conn, write=write, extra_wait=self.seconds_of_rewrite)
                with self.conn:
                    yield SqliteTransaction(self.conn, sqlite_saver.BoundSaver(self.stock))

    def is_large(self) -> bool:
        return bool(self.conn.execute(SqliteTransaction.SIZE).fetchone()[0] > QUICK_REWRITE_BYTES)

    def seconds_of_rewrite(self) -> float:
        due = "SELECT 1 FROM lg_context_tasks WHERE kind = 'rebuild' LIMIT 1"
        return REWRITE_SECONDS if self.is_large() and self.conn.execute(due).fetchall() else 0

    def for_slow_rewrite(self) -> Callable[[], AbstractContextManager[Database]] | None:
        with self.lock:
            path = self.conn.execute("PRAGMA database_list").fetchall()[0][2]
            # A connection of another driver, as for SQLCipher, cannot be opened a second time.
            if not (path and isinstance(self.conn, sqlite3.Connection) and self.is_large()):
                return None

        @contextmanager
        def reopened() -> Iterator[Database]:
            with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=rw", uri=True)) as conn:
                twin = Sqlite(conn, nullcontext())
                twin.setup(asked=False)
                yield twin

        return reopened

    def rebuild(self) -> None:
        with self.transaction(write=True) as tx:
            live = "SELECT body FROM lg_context_items WHERE body IS NOT NULL"
            tx.run(f"DELETE FROM lg_context_bodies WHERE id NOT IN ({live})", ())
        with self.lock:
            self.conn.execute("VACUUM")

    def truncate(self, patience: float) -> None:
        sqlite.truncate_log(self.conn, self.lock, patience)

    async def acall(self, work: Callable[[], T]) -> T:
        return await self.worker.start(work)


class AsyncSqlite(Sqlite):
    """Runs each operation whole on aiosqlite's thread, to save a thread switch per statement."""

    def __init__(self, saver: Any) -> None:
        self.owner, self.lock = saver, nullcontext()

    def call(self, work: Callable[[], T]) -> T:
        refuse_on_loop(self.owner.loop)
        return asyncio.run_coroutine_threadsafe(self.acall(work), self.owner.loop).result()

    async def acall(self, work: Callable[[], T]) -> T:
        async with self.owner.lock:
            self.conn = await sqlite_saver.plain_connection(self.owner.conn)
            result: T = await sqlite_saver.run_on_its_thread(self.owner.conn, work)
            return result
