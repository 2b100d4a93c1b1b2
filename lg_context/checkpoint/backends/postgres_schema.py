"""Creating the Postgres tables, always in the schema that holds the saver's own.

With a schema for each tenant, a search path such as `acme, public` finds `public`'s table wherever
`acme` lacks one. So that a table can be found does not mean that it is this tenant's.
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
    """Quoted names of schemas, or None where there is none."""

    first: str | None
    savers: str | None
    ours: str | None
    is_private: bool
    """Whether we also made the saver's tables. If so, nobody set them up for tenants to share."""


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

    When `asked`, the tables are those of the first schema, as with the saver's own `setup`.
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
    """Format 1 could keep a tenant's items in the tables of a later schema on its search path."""
    ids = [row[0] for row in tx.rows("SELECT DISTINCT thread_id FROM checkpoints")]
    shared = threads_in_other_schemas(tx, ids) | _threads_in(tx, host, ids)
    for table in ("lg_context_threads", "lg_context_items", "lg_context_tasks"):
        rows = f"FROM {_literal(host)}.{table} WHERE thread_id = ANY(?)"
        tx.run(f"INSERT INTO {table} SELECT * {rows}", [ids])
        tx.run(f"DELETE {rows}", [list(set(ids) - shared)])


def threads_in_other_schemas(tx: Transaction, thread_ids: Collection[str]) -> set[str]:
    """The threads among these that a schema without our tables holds in our format.

    Format 1 let such a schema keep its items in this one's tables, so they must not be deleted.
    """
    others = tx.rows(
        "SELECT relnamespace::regnamespace::text FROM pg_class WHERE relname = 'checkpoint_blobs' "
        "EXCEPT SELECT relnamespace::regnamespace::text FROM pg_class "
        "WHERE relname = 'lg_context_items'"
    )
    return {id_ for (schema,) in others for id_ in _threads_in(tx, schema, thread_ids)}


def _threads_in(tx: Transaction, schema: str, thread_ids: Collection[str]) -> set[str]:
    """The threads that a schema has in our format. If the role may not look, it may have all."""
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
    """A quoted name, with no character that the driver or our SQL would take for a placeholder."""
    if not schema.startswith('"'):
        return schema
    return "U&" + schema.replace("\\", "\\\\").replace("%", "\\0025").replace("?", "\\003F")
