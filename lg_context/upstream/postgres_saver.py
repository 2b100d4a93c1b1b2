"""LangGraph's Postgres saver, made to work inside a transaction of ours."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from langgraph.checkpoint.postgres import PostgresSaver

from lg_context.upstream import private

private(PostgresSaver, "_cursor")  # Fail at import if the method that we override is gone.


class BoundSaver(PostgresSaver):
    # Our setup is one transaction, so that several workers can start at the same time, and Postgres
    # forbids CREATE INDEX CONCURRENTLY inside a transaction.
    MIGRATIONS = [sql.replace(" CONCURRENTLY", "") for sql in PostgresSaver.MIGRATIONS]  # noqa: RUF012

    def __init__(self, cursor: Any) -> None:
        self.bound, self.pipe = cursor, None

    def _cursor(self, *, pipeline: bool = False) -> Any:
        return nullcontext(self.bound)

    def where(self, config: Any, filter: Any, before: Any) -> tuple[str, Sequence[Any]]:
        return private(self, "_search_where")(config, filter, before)  # type: ignore[no-any-return]
