"""Creating the Postgres tables, always in the schema that holds the saver's own.

With a schema for each tenant, a search path such as `acme, public` finds `public`'s table wherever
`acme` lacks one. So finding a table does not prove that it is this tenant's.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from lg_context.checkpoint.backends.base import Transaction
from lg_context.checkpoint.codec.references import CHANNEL

TABLES = """
CREATE TABLE IF NOT EXISTS lg_context_threads (thread_id TEXT PRIMARY KEY, state TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS lg_context_items (
    thread_id TEXT NOT NULL, number BIGINT NOT NULL, kind TEXT NOT NULL, key TEXT, shape TEXT,
    body BYTEA, PRIMARY KEY (thread_id, number));
ALTER TABLE lg_context_items ALTER body SET STATISTICS 0;
CREATE INDEX IF NOT EXISTS lg_context_keys
    ON lg_context_items (thread_id, key) WHERE key IS NOT NULL;
CREATE INDEX IF NOT EXISTS lg_context_derived
    ON lg_context_items (thread_id, kind) WHERE kind IN ('derived', 'summary');
CREATE TABLE IF NOT EXISTS lg_context_tasks (
    kind TEXT, thread_id TEXT, token TEXT, address TEXT, PRIMARY KEY (kind, thread_id, token))
"""
SETUP_LOCK = int.from_bytes(b"lg-ctx")
OWN_SCHEMA = "lg-context made the tables of this schema for the connections that start with it."


def _schema_of(table: str) -> str:
    found = f"FROM pg_class WHERE oid = to_regclass('{table}')"
    return f"(SELECT relnamespace::regnamespace::text {found})"


ARE_TOGETHER = f"{_schema_of('checkpoints')} = {_schema_of('lg_context_items')}"


class Schemas(NamedTuple):
    """The quoted schemas that are first on the path, hold the saver's tables, and hold ours."""

    first: str | None
    savers: str | None
    ours: str | None
    is_private: bool
    """Whether we made the saver's tables too, so nobody set them up for tenants to share."""


def _look(tx: Transaction) -> Schemas:
    found = tx.rows(
        f"SELECT quote_ident(current_schema()) AS first, {_schema_of('checkpoints')} AS savers, "
        f"{_schema_of('lg_context_items')} AS ours, "
        "obj_description(to_regclass('lg_context_threads'), 'pg_class') = ? AS is_private",
        [OWN_SCHEMA],
    )
    return Schemas(*found[0])


def _may_create(tx: Transaction, schema: str | None) -> bool:
    allowed = "has_schema_privilege(?::text::regnamespace::oid, 'CREATE')"
    writable = "current_setting('transaction_read_only') = 'off'"
    return bool(tx.rows(f"SELECT {allowed} AND {writable}", [schema])[0][0])


def create(tx: Any, migrations: int, *, asked: bool) -> bool:
    """Create or migrate what the role may, and return whether our tables can be read.

    If `asked`, the tables go in the search path's first schema, as with the saver's own `setup`.
    """
    found = _look(tx)
    wants_first = asked or found.is_private or not found.savers
    home = found.first if wants_first and _may_create(tx, found.first) else found.savers
    if home is None and asked:
        raise PermissionError(
            "This role may not create tables in the first schema of its search_path. "
            "Call setup() once with a role that may."
        )
    is_complete = found.savers == found.ours == home
    if is_complete and asked and home:
        is_complete = tx.rows("SELECT max(v) FROM checkpoint_migrations")[0][0] >= migrations - 1
    elif not _may_create(tx, home):
        return found.ours is not None
    if is_complete:
        return True
    tx.cursor.lock("?", SETUP_LOCK)
    tx.run("SELECT set_config('search_path', ?, true)", [home])
    # Another worker may have done all this while we waited for the lock.
    within = _look(tx)
    tx.saver.setup()
    if within.ours is None:
        for statement in TABLES.split(";"):
            tx.run(statement, ())
        if within.savers is None:
            tx.run(f"COMMENT ON TABLE lg_context_threads IS '{OWN_SCHEMA}'", ())
        elif found.ours not in (None, home):
            _move_in(tx, str(found.ours))
    return True


def _move_in(tx: Transaction, host: str) -> None:
    """Move this tenant's rows here from schema `host`, where format version 1 could put them."""
    ids = [row[0] for row in tx.rows("SELECT DISTINCT thread_id FROM checkpoints")]
    shared = threads_in_other_schemas(tx, ids) | _threads_in(tx, host, ids)
    for table in ("lg_context_threads", "lg_context_items", "lg_context_tasks"):
        rows = f"FROM {_literal(host)}.{table} WHERE thread_id = ANY(?)"
        tx.run(f"INSERT INTO {table} SELECT * {rows}", [ids])
        tx.run(f"DELETE {rows}", [list(set(ids) - shared)])


def threads_in_other_schemas(tx: Transaction, thread_ids: Collection[str]) -> set[str]:
    """Which of these threads another schema stores in our format without having our tables.

    Format version 1 let such a schema keep its items in our tables, so they must not be deleted.
    """
    others = tx.rows(
        "SELECT relnamespace::regnamespace::text FROM pg_class WHERE relname = 'checkpoint_blobs' "
        "EXCEPT SELECT relnamespace::regnamespace::text FROM pg_class "
        "WHERE relname = 'lg_context_items'"
    )
    return {id_ for (schema,) in others for id_ in _threads_in(tx, schema, thread_ids)}


def _threads_in(tx: Transaction, schema: str, thread_ids: Collection[str]) -> set[str]:
    """Which of these threads a schema has in our format. If we may not read it, assume all."""
    readable = tx.rows(
        "SELECT has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'SELECT') "
        "FROM pg_class WHERE relname = 'checkpoint_blobs' AND relnamespace = ?::text::regnamespace",
        [schema],
    )
    if not readable or not readable[0][0]:
        return set(thread_ids if readable else ())
    found = tx.rows(
        f"SELECT DISTINCT thread_id FROM {_literal(schema)}.checkpoint_blobs "
        "WHERE channel = ? AND thread_id = ANY(?)",
        [CHANNEL, list(thread_ids)],
    )
    return {row[0] for row in found}


def _literal(schema: str) -> str:
    """Escape a quoted schema name, so that no `%` or `?` in it is taken for a parameter."""
    if not schema.startswith('"'):
        return schema
    return "U&" + schema.replace("\\", "\\\\").replace("%", "\\0025").replace("?", "\\003F")
