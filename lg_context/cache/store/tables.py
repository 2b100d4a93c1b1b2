"""The stored format.

Only `bodies` holds entries' text and vectors. Threads, messages and users are named by digest.
"""

from typing import Any

from lg_context.storage.sql import Sql

VERSION = 1
COUNTERS = ("entries", "exact_hits", "semantic_hits", "verified_hits", "misses")

# `@` stands for the tables' common prefix.
SCHEMA = """
CREATE TABLE @bodies (id {serial}, body {blob} NOT NULL);
CREATE TABLE @entries (
    id {serial}, key {blob} NOT NULL UNIQUE, body BIGINT NOT NULL, owner {blob} NOT NULL,
    space {blob}, shelf {blob}, created DOUBLE PRECISION NOT NULL,
    worth DOUBLE PRECISION NOT NULL, hits BIGINT NOT NULL DEFAULT 0,
    thread {blob}, last_source BIGINT, source_count BIGINT, source_digest {blob}
);
CREATE INDEX @entries_space ON @entries (space, id);
CREATE INDEX @entries_shelf ON @entries (shelf, id);
CREATE INDEX @entries_thread ON @entries (thread, id);
CREATE INDEX @entries_created ON @entries (created);
CREATE INDEX @entries_worth ON @entries (worth);
CREATE TABLE @sources (id {serial}, thread {blob}, message {blob}, UNIQUE (thread, message));
CREATE TABLE @erasures (thread {blob} PRIMARY KEY, time DOUBLE PRECISION NOT NULL);
CREATE INDEX @erasures_time ON @erasures (time);
CREATE TABLE @spaces (space {blob} PRIMARY KEY, probes {blob} NOT NULL)
"""
# A cache is whole without this table, so one that lacks it has the same format.
_ASKED = """
CREATE TABLE IF NOT EXISTS @asked (question TEXT PRIMARY KEY, time DOUBLE PRECISION NOT NULL);
CREATE INDEX IF NOT EXISTS @asked_time ON @asked (time)
"""
PREFIX = "lg_context_cache_"
JOINED = "@entries e JOIN @bodies b ON b.id = e.body"


class Query:
    """Runs a statement on the cache's tables, and returns its rows."""

    def __init__(self, sql: Sql) -> None:
        self.sql = sql

    def __call__(self, statement: str, /, *params: Any) -> list[Any]:
        return self.sql.rows(statement.replace("@", PREFIX), params)


def create(sql: Query, schema: str) -> None:
    """Make the tables, or check that those that exist are in our format."""
    sql("CREATE TABLE IF NOT EXISTS @meta (name TEXT PRIMARY KEY, value BIGINT NOT NULL)")
    found = sql("SELECT value FROM @meta WHERE name = 'version'")
    if not found:
        for statement in schema.split(";"):
            sql(statement)
        for name, value in {"version": VERSION, **dict.fromkeys(COUNTERS, 0)}.items():
            sql("INSERT INTO @meta VALUES (?, ?)", name, value)
    elif found[0][0] != VERSION:
        raise RuntimeError(
            f"This cache is in format {found[0][0]}, and this release of lg-context reads "
            f"format {VERSION}. Upgrade lg-context, or give the cache another database."
        )
    for statement in _ASKED.split(";"):
        sql(statement)


def column(rows: list[Any]) -> list[int]:
    return [row[0] for row in rows]
