"""The one bounded cache: the values used last, up to a total weight."""

from collections.abc import Callable
from threading import Lock
from typing import Generic, TypeVar

from cachetools import LRUCache

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """An `LRUCache` that threads can share. A value is weighed when it is put.

    A value that is heavier than the limit is kept alone, since it is also the costliest to make.
    """

    def __init__(self, limit: int, weigh: Callable[[V], int] = lambda value: 1) -> None:
        limit = max(1, limit)
        self._cache = LRUCache[K, V](limit, lambda value: min(weigh(value), limit))
        self._lock = Lock()

    def get(self, key: K) -> V | None:
        with self._lock:
            return self._cache.get(key)

    def put(self, key: K, value: V) -> None:
        with self._lock:
            self._cache[key] = value

    def take(self, key: K) -> V | None:
        """Remove the value and return it, so that the caller alone has it."""
        with self._lock:
            return self._cache.pop(key, None)

    def values(self) -> list[V]:
        with self._lock:
            return list(self._cache.values())
