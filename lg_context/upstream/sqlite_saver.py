"""LangGraph's SQLite savers, made to work inside a transaction of ours."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from contextvars import copy_context
from typing import Any

from langgraph.checkpoint.sqlite import SqliteSaver, utils

from lg_context.upstream import private


class BoundSaver(SqliteSaver):
    """A saver that neither locks nor commits, on the connection that `prepared` has set up."""

    def __init__(self, prepared: SqliteSaver) -> None:
        self.conn, self._has_task_path = prepared.conn, private(prepared, "_has_task_path")

    def cursor(self, transaction: bool = True) -> Any:
        return closing(self.conn.cursor())

    def where(self, config: Any, filter: Any, before: Any) -> tuple[str, Sequence[Any]]:
        return private(utils, "search_where")(config, filter, before)  # type: ignore[no-any-return]


async def plain_connection(conn: Any) -> sqlite3.Connection:
    """The connection inside aiosqlite's, which is opened if it has not been yet."""
    if private(conn, "_connection") is None and private(conn, "_running"):
        await conn
    return private(conn, "_conn")  # type: ignore[no-any-return]


async def run_on_its_thread(conn: Any, work: Callable[[], Any]) -> Any:
    """Run `work` on aiosqlite's own thread, the only one that may use its connection."""
    return await private(conn, "_execute")(copy_context().run, work)
