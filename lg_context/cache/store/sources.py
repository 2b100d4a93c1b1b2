"""Which messages of which thread each entry was made from."""

import time
from collections.abc import Collection, Iterator

from lg_context.cache.digests import digest
from lg_context.cache.store.tables import Query, column
from lg_context.storage.sql import batches

LONGEST_TURN = 24 * 3600
"""Seconds for which an erasure is remembered. The reply of a longer turn is not stored."""


def add(sql: Query, thread: bytes, ids: list[str]) -> tuple[int, int, bytes]:
    """Record a thread's new message ids, and return an entry's three source columns.

    An entry counts as made from every recorded message of its thread up to row `last_source`.
    """
    latest = "SELECT source_count, source_digest FROM @entries WHERE thread = ? ORDER BY id DESC"
    known = next((n for n, seen in sql(f"{latest} LIMIT 1", thread) if seen == digest(ids[:n])), 0)
    for _, batch in batches(ids[known:]):
        pairs = ",".join(["(?,?)"] * len(batch))
        values = (value for message in batch for value in (thread, digest(message)))
        sql(
            f"INSERT INTO @sources (thread, message) VALUES {pairs} ON CONFLICT DO NOTHING", *values
        )
    [(last,)] = sql("SELECT coalesce(max(id), 0) FROM @sources")
    return last, len(ids), digest(ids)


def rows(sql: Query, thread: bytes, message_ids: Collection[str]) -> Iterator[int]:
    for marks, batch in batches([digest(message) for message in message_ids]):
        query = f"SELECT id FROM @sources WHERE thread = ? AND message IN ({marks})"
        yield from column(sql(query, thread, *batch))


def note_erasure(sql: Query, thread: bytes) -> None:
    """Record the erasure's time, so that a turn that began earlier does not store its reply."""
    now = time.time()
    sql("DELETE FROM @erasures WHERE time < ? OR thread = ?", now - LONGEST_TURN, thread)
    sql("INSERT INTO @erasures VALUES (?, ?)", thread, now)


def stale(sql: Query, thread: bytes | None, read_at: float) -> bool:
    """Whether something may have been erased from the thread since it was read."""
    since = "SELECT 1 FROM @erasures WHERE thread = ? AND time >= ?"
    return time.time() - read_at > LONGEST_TURN or bool(sql(since, thread, read_at))
