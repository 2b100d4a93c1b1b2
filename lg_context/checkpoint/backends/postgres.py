"""Postgres, on a connection or a pool, sync or async."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from typing import Any

from psycopg import AsyncConnection, Connection
from psycopg.pq import TransactionStatus

from lg_context.checkpoint.backends import postgres_schema as schema
from lg_context.checkpoint.backends.base import (
    Address,
    Database,
    T,
    Transaction,
    Workers,
    refuse_on_loop,
)
from lg_context.checkpoint.codec.references import CHANNEL
from lg_context.storage.postgres import Cursor, Send, asend, send, transaction
from lg_context.upstream.postgres_saver import BoundSaver

TABLES = "lg_context_items, checkpoints, checkpoint_blobs, checkpoint_writes"
UNLIMITED_POOL_WORKERS = 32
"""Worker threads for a connection pool with no size limit. Postgres allows 100 by default."""


class PostgresTransaction(Transaction):
    WRITES, BLOB, BODY, RUN_ID = "checkpoint_writes", "blob", "body", "metadata ->> 'run_id'"
    HAS_KEY = "metadata -> ?::text IS NOT NULL"
    SIZE = f"SELECT sum(pg_total_relation_size(t)) FROM unnest('{{{TABLES}}}'::regclass[]) t"
    saver: BoundSaver

    def __init__(self, cursor: Cursor, write: bool, has_tables: bool) -> None:
        self.cursor, self.write, self.saver = cursor, write, BoundSaver(cursor)
        self.has_tables = has_tables

    def rows(self, statement: str, params: Sequence[Any] = ()) -> list[Any]:
        if not self.has_tables and "FROM lg_context_" in statement:
            return []  # A stock database, read by someone who may not add our tables to it.
        return self.cursor.rows(statement, params)

    def run(self, statement: str, *params: Sequence[Any]) -> None:
        self.cursor.run(statement, *params)

    def state(self, thread_id: str) -> str | None:
        if not self.write:
            return super().state(thread_id)
        self.cursor.lock("hashtextextended(?, 1)", thread_id)
        own = "SELECT state FROM lg_context_threads WHERE thread_id = ?"
        # The search path can change at any time, and must not pair the tables of two tenants.
        found = self.rows(f"SELECT ({own}) AS state, {schema.ARE_TOGETHER} AS ok", [thread_id])
        if not found or not found[0][1]:
            raise RuntimeError(
                "The checkpointer's tables are missing from the schema that holds `checkpoints`. "
                "Call its setup() once on this search_path, with a role that may create tables."
            )
        return found[0][0]  # type: ignore[no-any-return]

    def shared_threads(self, thread_ids: Collection[str]) -> set[str]:
        return schema.threads_in_other_schemas(self, thread_ids)

    def delete(self, addresses: Collection[Address]) -> None:
        super().delete(addresses)
        where = f"thread_id = ? AND checkpoint_ns = ? AND channel = '{CHANNEL}' AND version = ?"
        self.run(f"DELETE FROM checkpoint_blobs WHERE {where}", *addresses)

    def drop_blobs(self, thread_id: str, *, ours: bool) -> None:
        where = f"thread_id = ? AND (channel = '{CHANNEL}') = ?"
        self.run(f"DELETE FROM checkpoint_blobs WHERE {where}", (thread_id, ours))


class Postgres(Database):
    def __init__(self, saver: Any) -> None:
        self.owner = saver
        # We use our own workers, as a connection pool needs the event loop's to look up its host.
        self.workers = Workers(getattr(saver.conn, "max_size", 1) or UNLIMITED_POOL_WORKERS)
        self.has_tables = True

    @contextmanager
    def connect(self) -> Iterator[tuple[Any, Send]]:
        source = self.owner.conn
        single = isinstance(source, Connection)
        with self.owner.lock if single else source.connection() as pooled:
            conn = source if single else pooled
            yield conn, partial(send, conn)

    def setup(self, *, asked: bool) -> None:
        with self.transaction(write=True) as tx:
            tx.cursor.prepare, tx.has_tables = False, True
            has_tables = schema.create(tx, len(BoundSaver.MIGRATIONS), asked=asked)
        self.is_ready = self.has_tables = has_tables

    @contextmanager
    def transaction(self, *, write: bool, flush: bool = True) -> Iterator[PostgresTransaction]:
        with self.connect() as (conn, send):
            if conn.info.transaction_status == TransactionStatus.INTRANS:
                raise RuntimeError(
                    "The checkpointer's Postgres connection is inside another transaction. "
                    "Give it a connection or a pool of its own, with autocommit=True."
                )
            with transaction(conn, send, write=write) as cursor:
                if self.is_read_only:
                    cursor.run("SET TRANSACTION READ ONLY", ())
                if not flush:
                    cursor.run("SET LOCAL synchronous_commit = off", ())
                yield PostgresTransaction(cursor, write, self.has_tables)

    def rebuild(self) -> None:
        with self.connect() as (conn, send):
            if not conn.autocommit:
                raise RuntimeError("VACUUM needs a Postgres connection with autocommit=True.")
            files = f"SELECT pg_relation_filenode(t) FROM unnest('{{{TABLES}}}'::regclass[]) t"
            before = send([(files, None, False)])
            send([(f"VACUUM (FULL, ANALYZE) {TABLES}", None, False)])
            # Postgres skips a table that the role may not vacuum, with only a warning.
            if any(file in before for file in send([(files, None, False)])):
                raise PermissionError(
                    "Postgres did not rewrite the tables, so erased rows remain in their files. "
                    "Run vacuum as the role that owns them."
                )

    async def acall(self, work: Callable[[], T]) -> T:
        done = self.workers.start(work)
        try:
            return await asyncio.shield(done)
        except asyncio.CancelledError:
            await asyncio.wait([done])  # The worker may need this loop to end its transaction.
            raise


class AsyncPostgres(Postgres):
    """The work runs in a thread, and hands its round trips to the saver's event loop."""

    def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self.owner.loop).result()

    def call(self, work: Callable[[], T]) -> T:
        refuse_on_loop(self.owner.loop)
        return work()

    @contextmanager
    def connect(self) -> Iterator[tuple[Any, Send]]:
        source, stack = self.owner.conn, AsyncExitStack()
        single = isinstance(source, AsyncConnection)
        guard = self.owner.lock if single else source.connection()
        pooled = self.wait(stack.enter_async_context(guard))
        conn = source if single else pooled
        try:
            yield conn, lambda statements: self.wait(asend(conn, statements))
        finally:
            self.wait(stack.aclose())
