"""Which threads a call is for: those that it names, those with some metadata, or all."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from lg_context.checkpoint.backends.base import Transaction
from lg_context.checkpoint.erasure.runs import Runs
from lg_context.messages.labels import pseudonym

PAGE = 500  # So many ids are read at once when all threads are gone through.


class OneOf(tuple[Any, ...]):
    """Several values for a key of `where`, as a command line cannot tell 42 from "42"."""


def listed(name: str, values: Iterable[Any]) -> list[str]:
    if isinstance(values, str | bytes | Mapping):
        raise TypeError(f"{name} must be a list, not a single string or a dict.")
    return list(dict.fromkeys(map(str, values)))


class Selection:
    """With neither ids nor `where`, it is all threads. It can be gone through once."""

    def __init__(self, thread_ids: Iterable[Any] | None = None, where: Any = None) -> None:
        self.where = None if where is None else _checked(where)
        self._ids = None if thread_ids is None else listed("thread_ids", thread_ids)
        self._last: str | None = None
        self._is_done = False

    def next_page(self, tx: Transaction, runs: Runs) -> list[str]:
        """Some more of the threads' ids, or none if all were given."""
        if self._is_done:
            return []
        if self.is_all and (page := tx.threads_after(self._last, PAGE)):
            self._last = page[-1]
            return page
        self._is_done = True
        if self.where is None:
            return tx.without_checkpoints() if self._ids is None else self._ids
        choices = product(*map(_stored_forms, self.where.values()))
        filters = [dict(zip(self.where, values, strict=True)) for values in choices]
        # A thread's first run may have stored nothing yet.
        found = set().union(*map(tx.threads_where, filters), *map(runs.threads_where, filters))
        return sorted(found if self._ids is None else found.intersection(self._ids))

    @property
    def is_all(self) -> bool:
        return self.where is None and self._ids is None

    def unknown_keys(self, tx: Transaction) -> tuple[str, ...]:
        """The keys of `where` that no checkpoint has, as if a user's id never got there."""
        is_in_use = bool(tx.threads_after(None, 1))
        return tuple(key for key in self.where or () if is_in_use and not tx.has_key(key))


def _stored_forms(value: Any) -> list[Any]:
    values = value if isinstance(value, OneOf) else [value]
    return [*values, *(pseudonym(each) for each in values if isinstance(each, str | int))]


def _checked(where: Any) -> Mapping[str, Any]:
    if not isinstance(where, Mapping) or not all(isinstance(key, str) for key in where):
        raise TypeError('where must be a dict of metadata, as in where={"user_id": "ann"}.')
    if not where:
        raise ValueError("where is empty, and would match every thread. Give it a key and a value.")
    for key, value in where.items():
        # On some databases these match every thread that lacks the key.
        if value is None or (isinstance(value, str | list | dict) and not value):
            raise ValueError(f"where has no value for {key!r}. Give the one that the runs had.")
        if isinstance(value, int) and abs(value) >= 2**63:
            raise ValueError(
                f"The number for {key!r} is too large to search for. Store it as text."
            )
        if not isinstance(value, str | int | float | list | dict | OneOf):
            raise TypeError(
                f"LangGraph keeps no {type(value).__name__} in metadata. For {key!r}, give the "
                "string or the number that the runs had."
            )
    return where
