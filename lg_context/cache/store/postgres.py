"""The cache in Postgres, for several workers. The semantic layer needs pgvector 0.8 or later."""

import re
import struct
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg_pool import ConnectionPool

from lg_context.cache.entries import Entry, Place
from lg_context.cache.store.base import Store
from lg_context.cache.store.tables import SCHEMA, Query, create
from lg_context.storage.postgres import Cursor, send, transaction
from lg_context.storage.sql import placeholders

_SCHEMA = SCHEMA.format(serial="BIGSERIAL PRIMARY KEY", blob="BYTEA") + (
    # Without this, ANALYZE would copy samples of the bodies into pg_statistic.
    ";ALTER TABLE @bodies ALTER body SET STATISTICS 0"
)
_VECTORS = """
CREATE EXTENSION IF NOT EXISTS vector;
CREATE TABLE {table} (
    entry BIGINT PRIMARY KEY REFERENCES @entries ON DELETE CASCADE,
    shelf BYTEA NOT NULL, vector halfvec({dimensions}) NOT NULL
);
ALTER TABLE {table} ALTER vector SET STATISTICS 0;
CREATE INDEX ON {table} (shelf)
"""
_HNSW = "CREATE INDEX {table}_hnsw ON {table} USING hnsw (vector halfvec_ip_ops)"
_HNSW_DIMENSIONS = 4000  # pgvector cannot index wider vectors.
_NEAREST = 40  # pgvector's graph search returns this many by default.
_CONNECTIONS = 10  # Several workers must fit within the 100 that Postgres takes by default.
_WAIT = 5
"""Seconds to wait for a connection or the lock. After that the turn goes on without the cache."""


class PostgresStore(Store):
    def __init__(self, url: str, ttl: float | None, max_entries: int) -> None:
        super().__init__(ttl, max_entries)
        self._url = url
        self.location = without_password(url)
        self._pool: Any = None
        self._lock = Lock()
        self._tables: set[str] = set()

    @contextmanager
    def session(self, *, exclusive: bool = False) -> Iterator[Query]:
        with (self._pool or self._open()).connection() as conn, _session(conn, exclusive) as sql:
            yield sql

    def _open(self) -> Any:
        # No statement is prepared, since the best plan for a search depends on its shelf's size.
        options: dict[str, Any] = {
            "autocommit": True,
            "connect_timeout": _WAIT,
            "prepare_threshold": None,
        }
        options["tcp_user_timeout"] = 2 * _WAIT * 1000  # In milliseconds.
        # This does not use the pool, which would wait and retry, and hide why it cannot connect.
        with psycopg.connect(self._url, **options) as conn, _session(conn, exclusive=True) as sql:
            create(sql, _SCHEMA)
        with self._lock:
            if self._pool is None:
                self._pool = ConnectionPool(
                    self._url,
                    kwargs=options,
                    min_size=1,
                    max_size=_CONNECTIONS,
                    timeout=_WAIT,
                    check=ConnectionPool.check_connection,
                    open=True,
                )
                weakref.finalize(self, self._pool.close, 0)
            return self._pool

    def close(self) -> None:
        with self._lock:
            if self._pool is not None:
                self._pool.close()
            self._pool = None

    def _release(self, sql: Query, bodies: list[int]) -> None:
        sql(f"DELETE FROM @bodies WHERE id IN ({placeholders(bodies)})", *bodies)

    def _index(self, sql: Query, entry: int, place: Place) -> None:
        table, dimensions = _table(place), len(place.vector) // 2
        if table not in self._tables:
            if sql(f"SELECT to_regclass('{table}')")[0][0]:
                self._tables.add(table)
            else:
                hnsw = [_HNSW] if dimensions <= _HNSW_DIMENSIONS else []
                for statement in _VECTORS.split(";") + hnsw:
                    sql(statement.format(table=table, dimensions=dimensions))
        sql(f"INSERT INTO {table} VALUES (?, ?, ?::halfvec)", entry, place.shelf, _text(place))

    def _search(self, sql: Query, place: Place) -> list[Entry]:
        nearest = (
            f"SELECT entry FROM {_table(place)} WHERE shelf = ? ORDER BY vector <#> ?::halfvec"
        )
        # All shelves share the HNSW index, so keep scanning until enough of this one's turn up.
        sql("SET hnsw.iterative_scan = relaxed_order")
        where = f"e.id = ANY(ARRAY({nearest} LIMIT {_NEAREST}))"
        return self._live(sql, where, place.shelf, _text(place))


@contextmanager
def _session(conn: Any, exclusive: bool) -> Iterator[Query]:
    if not exclusive:
        yield Query(Cursor(partial(send, conn)))
        return
    with transaction(conn, partial(send, conn), write=True) as cursor:
        cursor.run(f"SET LOCAL lock_timeout = '{_WAIT}s'", ())
        cursor.lock("hashtext(?)", "lg_context_cache")
        yield Query(cursor)


def _table(place: Place) -> str:
    """The name of the model's vector table. Each has its own, as a column's width is fixed."""
    return f"@vectors_{place.space.hex()[:16]}"


def _text(place: Place) -> str:
    numbers = struct.unpack(f"<{len(place.vector) // 2}e", place.vector)
    return "[" + ",".join(map("{:.5g}".format, numbers)) + "]"


def without_password(url: str) -> str:
    start, _, query = re.sub(r"^([^:]+://[^:/@]*):[^/]*@", r"\1@", url).partition("?")
    secret = re.compile(r"\w*(password|secret|_key)=")
    kept = "&".join(part for part in query.split("&") if not secret.match(unquote(part)))
    return f"{start}?{kept}" if kept else start
