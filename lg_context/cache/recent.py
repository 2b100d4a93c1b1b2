"""A bounded map for what the cache keeps in memory."""

from collections import OrderedDict
from threading import Lock
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """Keeps the latest values up to a total weight. A value is taken out while it is in use."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._weight = 0
        self._items: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._lock = Lock()

    def put(self, key: K, value: V, weight: int = 1) -> None:
        with self._lock:
            self._weight += weight - self._items.pop(key, (value, 0))[1]
            self._items[key] = value, weight
            while self._weight > self._limit:
                self._weight -= self._items.popitem(last=False)[1][1]

    def take(self, key: K) -> V | None:
        with self._lock:
            value, weight = self._items.pop(key, (None, 0))
            self._weight -= weight
            return value

    def values(self) -> list[V]:
        with self._lock:
            return [value for value, _ in self._items.values()]
