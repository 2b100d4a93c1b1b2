"""Statements that are written once for both databases, with `?` for each parameter."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Protocol

BATCH = 500
"""Values in one statement. Older builds of SQLite take at most 999 parameters."""
POSTGRES_URLS = ("postgres://", "postgresql://")


class Sql(Protocol):
    def rows(self, statement: str, params: Sequence[Any] = ()) -> list[Any]:
        """Execute a statement, and return its rows as tuples."""

    def run(self, statement: str, *params: Sequence[Any]) -> None:
        """Execute a statement once for each row of parameters, at the latest with the commit."""


def batches(values: Collection[Any]) -> Iterator[tuple[str, list[Any]]]:
    """Split values into batches that fit one statement. Yields `("?,?,...", batch)` pairs."""
    listed = list(values)
    for start in range(0, len(listed), BATCH):
        batch = listed[start : start + BATCH]
        yield placeholders(batch), batch


def placeholders(values: Collection[Any]) -> str:
    return ",".join("?" * len(values))
