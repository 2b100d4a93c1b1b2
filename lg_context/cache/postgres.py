"""The cache in Postgres, for several workers. The semantic layer needs pgvector 0.8 or later."""

import re
import struct
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from threading import Lock
from typing import Any
from urllib.parse import unquote

from lg_context.cache.records import Entry, Place
from lg_context.cache.store import Store
from lg_context.cache.tables import PREFIX, SCHEMA, Sql, create, marks
from lg_context.extras import require

_SCHEMA = SCHEMA.format(serial="BIGSERIAL PRIMARY KEY", blob="BYTEA") + (
    # Or ANALYZE would copy bodies into pg_statistic.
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
_HNSW_DIMENSIONS = 4000
_NEAREST = 40
_LOCK = "SELECT pg_advisory_xact_lock(hashtext('lg_context_cache'))"
_WAIT = 5


class PostgresStore(Store):
    def __init__(self, url: str, ttl: float | None, max_entries: int) -> None:
        super().__init__(ttl, max_entries)
        self._psycopg = require("psycopg", "postgres")
        self._pools = require("psycopg_pool", "postgres")
        self._url = url
        self.location = without_password(url)
        self._pool: Any = None
        self._lock = Lock()
        self._tables: set[str] = set()

    @contextmanager
    def session(self, *, exclusive: bool = False) -> Iterator[Sql]:
        with (
            (self._pool or self._open()).connection() as connection,
            connection.transaction() if exclusive else nullcontext(),
        ):
            if exclusive:
                connection.execute(f"SET LOCAL lock_timeout = '{_WAIT}s'; {_LOCK}")
            yield partial(_sql, connection)

    def _open(self) -> Any:
        # Nothing is prepared: the best plan for a search depends on the size of its shelf.
        options = {"autocommit": True, "connect_timeout": _WAIT, "prepare_threshold": None}
        options["tcp_user_timeout"] = 2000 * _WAIT
        # Not through the pool, which would wait and retry, and hide why it cannot connect.
        with self._psycopg.connect(self._url, **options) as connection, connection.transaction():
            connection.execute(_LOCK)
            create(partial(_sql, connection), _SCHEMA)
        with self._lock:
            if self._pool is None:
                pool = self._pools.ConnectionPool
                self._pool = pool(
                    self._url,
                    kwargs=options,
                    min_size=1,
                    max_size=10,
                    timeout=_WAIT,
                    check=pool.check_connection,
                    open=True,
                )
                weakref.finalize(self, self._pool.close, 0)
            return self._pool

    def close(self) -> None:
        with self._lock:
            if self._pool is not None:
                self._pool.close()
            self._pool = None

    def _release(self, sql: Sql, bodies: list[int]) -> None:
        sql(f"DELETE FROM @bodies WHERE id IN ({marks(bodies)})", *bodies)

    def _index(self, sql: Sql, entry: int, place: Place) -> None:
        table, dimensions = _table(place), len(place.vector) // 2
        if table not in self._tables:
            if sql(f"SELECT to_regclass('{table}')")[0][0]:
                self._tables.add(table)
            else:
                hnsw = [_HNSW] if dimensions <= _HNSW_DIMENSIONS else []
                for statement in _VECTORS.split(";") + hnsw:
                    sql(statement.format(table=table, dimensions=dimensions))
        sql(f"INSERT INTO {table} VALUES (?, ?, ?::halfvec)", entry, place.shelf, _text(place))

    def _search(self, sql: Sql, place: Place) -> list[Entry]:
        nearest = (
            f"SELECT entry FROM {_table(place)} WHERE shelf = ? ORDER BY vector <#> ?::halfvec"
        )
        # Other users' entries share the graph, so it is searched until enough of ours turn up.
        sql("SET hnsw.iterative_scan = relaxed_order")
        where = f"e.id = ANY(ARRAY({nearest} LIMIT {_NEAREST}))"
        return self._live(sql, where, place.shelf, _text(place))


def _sql(connection: Any, statement: str, /, *parameters: Any) -> list[Any]:
    statement = statement.replace("@", PREFIX).replace("?", "%s")
    cursor = connection.execute(statement, parameters or None, binary=bool(parameters))
    return cursor.fetchall() if cursor.rownumber is not None else []


def _table(place: Place) -> str:
    """Each embedding model has its own table, since a column has one number of dimensions."""
    return f"@vectors_{place.space.hex()[:16]}"


def _text(place: Place) -> str:
    numbers = struct.unpack(f"<{len(place.vector) // 2}e", place.vector)
    return "[" + ",".join(map("{:.5g}".format, numbers)) + "]"


def without_password(url: str) -> str:
    start, _, query = re.sub(r"^([^:]+://[^:/@]*):[^/]*@", r"\1@", url).partition("?")
    secret = re.compile(r"\w*(password|secret|_key)=")
    kept = "&".join(part for part in query.split("&") if not secret.match(unquote(part)))
    return f"{start}?{kept}" if kept else start
