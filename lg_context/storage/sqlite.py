"""SQLite's locks, and erasing from it so that no byte is left in its files.

Deleting or resizing a row makes SQLite move its neighbours and leave stale copies of them, even
with `secure_delete`. So text is kept in rows that are never deleted or resized. `zero` overwrites
them in place, and `truncate_log` then drops the old pages from the write-ahead log.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from lg_context.storage.sql import Sql

NORMAL = 1  # SQLite's number for `PRAGMA synchronous = NORMAL`.
PATIENCE = 5.0
"""Seconds to wait for another connection, which is also the default of `sqlite3.connect`."""
BRIEF_WAIT_MS, PAUSE_SECONDS = 10, 0.002
"""SQLite tries a lock less often the longer it waits, so busy writers can starve a waiting one.
Many short waits get the lock sooner."""


class SqliteSql:
    def __init__(self, conn: sqlite3.Connection) -> None:
        self.conn = conn

    def rows(self, statement: str, params: Sequence[Any] = ()) -> list[Any]:
        return self.conn.execute(statement, params).fetchall()

    def run(self, statement: str, *params: Sequence[Any]) -> None:
        self.conn.executemany(statement, params)


def begin(
    conn: sqlite3.Connection, *, write: bool, extra_wait: Callable[[], float] = lambda: 0
) -> None:
    """Start a transaction. A writer that finds the file locked keeps retrying for a while."""
    if write:
        # This also zeroes the stale rows left behind when a table outgrows its first page.
        conn.execute("PRAGMA secure_delete = ON")
    try:
        conn.execute("BEGIN IMMEDIATE" if write else "BEGIN")
    except sqlite3.OperationalError:
        with _waiting_briefly(conn) as usual:
            retry_while_locked(lambda: conn.execute("BEGIN IMMEDIATE"), 3 * usual + extra_wait())


@contextmanager
def not_flushing(conn: sqlite3.Connection) -> Iterator[None]:
    """Let commits return before they reach the disk, which is safe only with a write-ahead log."""
    (usual,), (journal,) = (
        conn.execute(f"PRAGMA {n}").fetchone() for n in ("synchronous", "journal_mode")
    )
    conn.execute(f"PRAGMA synchronous = {min(usual, NORMAL) if journal == 'wal' else usual}")
    try:
        yield
    finally:
        conn.execute(f"PRAGMA synchronous = {usual}")


def zero(sql: Sql, table: str, column: str, where: str, params: Sequence[Any]) -> None:
    sql.run(f"UPDATE {table} SET {column} = zeroblob(length({column})) WHERE {where}", params)


def truncate_log(
    conn: sqlite3.Connection, lock: AbstractContextManager[Any], seconds: float
) -> None:
    """Empty the write-ahead log within `seconds`, or raise. `lock` is released between tries."""

    def attempt() -> None:
        with lock, _waiting_briefly(conn):
            is_busy = conn.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        if is_busy:
            raise sqlite3.OperationalError("database is locked by another connection")

    retry_while_locked(attempt, seconds)


def retry_while_locked(attempt: Callable[[], Any], seconds: float) -> Any:
    deadline = time.monotonic() + seconds
    while True:
        try:
            return attempt()
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() >= deadline:
                raise
        time.sleep(PAUSE_SECONDS)


@contextmanager
def _waiting_briefly(conn: sqlite3.Connection) -> Iterator[float]:
    """Shorten the connection's lock timeout in this block, and yield the usual one in seconds."""
    usual = conn.execute("PRAGMA busy_timeout").fetchone()[0]
    conn.execute(f"PRAGMA busy_timeout = {BRIEF_WAIT_MS}")
    try:
        yield usual / 1000
    finally:
        conn.execute(f"PRAGMA busy_timeout = {usual}")
