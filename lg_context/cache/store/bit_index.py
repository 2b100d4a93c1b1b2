"""A shelf's questions in memory, as 512 bits each, for finding candidates quickly.

Each bit tells on which side of a random plane a vector lies, so near vectors share most bits.
Unlike a graph index it is quick to build, and so needs no file that could keep an erased vector.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from lg_context.cache.entries import Entry
from lg_context.vectors import Vectors, unpack

WORDS = 8  # A question's 512 bits are stored as this many 64-bit integers.


@lru_cache(maxsize=4)
def _planes(dimensions: int) -> Vectors:
    """Random planes at right angles to each other, so that each bit tells something new."""
    noise = np.random.default_rng(0).standard_normal((max(dimensions, 64 * WORDS), 64 * WORDS))
    return np.linalg.qr(noise)[0][:dimensions].astype(np.float32)


class Index:
    def __init__(self) -> None:
        self.last = 0
        self.searches = 0
        self._size = 0
        self._first_size = 0
        self._centre: Vectors | None = None
        # Row 0 holds the entries' ids. There is spare room at the end of each row.
        self._table = np.zeros((1 + WORDS, 0), np.uint64)

    def __len__(self) -> int:
        return self._size

    @property
    def worn(self) -> bool:
        """Whether the index has doubled since it was built, so that its centre may be far off."""
        return self._size > 2 * self._first_size

    def add(self, entries: list[Entry]) -> None:
        end = self._size + len(entries)
        if end > self._table.shape[1]:
            self._table = np.pad(self._table, [(0, 0), (0, end)])
        self._table[0, self._size : end] = [entry.id for entry in entries]
        self._table[1:, self._size : end] = self._bits([entry.vector(0) for entry in entries]).T
        self._size, self.last = end, entries[-1].id
        if not self.searches:
            self._first_size = end

    def discard(self, ids: list[int]) -> None:
        self._table[1:, np.isin(self._table[0], ids)] = 0

    def nearest(self, vector: bytes, count: int) -> list[int]:
        ids, *words = self._table[:, : self._size]
        if self._size > count:
            distances = np.zeros(self._size, np.uint16)
            for stored, wanted in zip(words, self._bits([vector])[0], strict=True):
                distances += np.bitwise_count(stored ^ wanted)
            near = np.flatnonzero(distances <= np.partition(distances, count)[count])
            ids = ids[near[np.argsort(distances[near])[:count]]]
        return ids.tolist()  # type: ignore[no-any-return]

    def _bits(self, packed: list[bytes]) -> NDArray[np.uint64]:
        vectors = unpack(packed)
        # Many models' vectors all point one way, so most bits would be equal without centring.
        if self._centre is None:
            self._centre = vectors.mean(axis=0)
        sides = (vectors - self._centre) @ _planes(vectors.shape[1]) > 0
        return np.packbits(sides, axis=1).view(np.uint64)
