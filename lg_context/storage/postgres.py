"""Postgres statements, transactions and locks, in as few round trips as possible."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row

Statements = list[tuple[str, Any, bool | None]]
"""Each statement is its SQL, its parameters, and the value of psycopg's `prepare` argument."""
Send = Callable[[Statements], list[Any]]


class Cursor:
    """Holds statements back until a result is needed, and then sends them in one round trip.

    It is an `Sql`, and enough of a psycopg cursor for LangGraph's saver to use.
    """

    def __init__(self, send: Send) -> None:
        self.send = send
        self.queue: Statements = []
        self.prepare: bool | None = None

    def rows(self, statement: str, params: Sequence[Any] = ()) -> list[Any]:
        return [tuple(row.values()) for row in self.execute(statement.replace("?", "%s"), params)]

    def run(self, statement: str, *params: Sequence[Any]) -> None:
        self.executemany(statement.replace("?", "%s"), params)

    def lock(self, key: str, *params: Any) -> None:
        """Take an advisory lock until the transaction ends. `key` is SQL for its number."""
        self.run(f"SELECT pg_advisory_xact_lock({key})", params)

    def execute(self, sql: str, params: Any = None) -> "Cursor":
        # In a pipeline, psycopg loses a statement prepared just after ALTER TABLE or ROLLBACK.
        self.queue.append((sql, params or None, self.prepare if params else False))
        return self

    def executemany(self, sql: str, rows: Sequence[Any]) -> None:
        for params in rows:
            self.execute(sql, params)

    def fetchall(self) -> list[Any]:
        queue, self.queue = self.queue, []
        return self.send(queue)

    def fetchone(self) -> Any:
        return next(iter(self), None)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fetchall())


@contextmanager
def transaction(conn: Any, send: Send, *, write: bool) -> Iterator[Cursor]:
    # A writer must see all that was committed before it got its lock.
    level = "READ COMMITTED" if write else "REPEATABLE READ"
    begin = "BEGIN" if conn.autocommit else "SET TRANSACTION"
    cursor = Cursor(send).execute(f"{begin} ISOLATION LEVEL {level}")
    try:
        yield cursor
        cursor.execute("COMMIT").fetchall()
    finally:
        if not conn.closed and conn.info.transaction_status != TransactionStatus.IDLE:
            send([("ROLLBACK", None, False)])


def _needs_pipeline(conn: Any, statements: Statements) -> bool:
    return len(statements) > 1 or bool(conn.pgconn.pipeline_status)


def send(conn: Any, statements: Statements) -> list[Any]:
    """Execute the statements, and return the rows of the last."""
    with conn.pipeline() if _needs_pipeline(conn, statements) else nullcontext():
        for sql, params, prepare in statements:
            cursor = conn.cursor(binary=True, row_factory=dict_row)
            cursor.execute(sql, params, prepare=prepare)
    return cursor.fetchall() if cursor.pgresult.ntuples else []


async def asend(conn: Any, statements: Statements) -> list[Any]:
    async with conn.pipeline() if _needs_pipeline(conn, statements) else nullcontext():
        for sql, params, prepare in statements:
            cursor = conn.cursor(binary=True, row_factory=dict_row)
            await cursor.execute(sql, params, prepare=prepare)
    return await cursor.fetchall() if cursor.pgresult.ntuples else []
