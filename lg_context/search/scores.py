"""How well passages match a query. This module alone needs numpy, and is imported on first use."""

from collections.abc import Sequence, Sized
from itertools import chain, compress
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lg_context.search.passages import Passage
from lg_context.vectors import unit

Scores = NDArray[np.float64]

K1, B = 1.2, 0.6  # BM25's saturation of repeated terms, and its correction for length.
NEARER = 0.08  # Of the way from a query's mean cosine to 1.
WHOLE = 10  # Rare terms that cover a query, however long it is.


def packed(vectors: Any, count: int) -> list[bytes]:
    """An embedding model's answer for `count` texts, as `Passage.vector`."""
    matrix = unit(vectors)
    if matrix.ndim != 2 or len(matrix) != count:
        raise ValueError("The embeddings did not return one vector for each text.")
    return [row.tobytes() for row in matrix]


class Found:
    """The passages of the texts searched, in order, and how each query matches them."""

    def __init__(self, texts: Sequence[list[Passage]]) -> None:
        self.passages = list(chain.from_iterable(texts))
        counts = _lengths(texts)
        self.owners = np.repeat(np.arange(len(texts)), counts)
        """For each passage, the position of its text."""
        self._firsts = counts.cumsum() - counts
        self.matches: list[Match] = []
        self.error: Exception | None = None
        """Why the embeddings failed, if they did."""

    def unembedded(self, width: int, most: int) -> list[tuple[Passage, int]]:
        """Of each text's first `most` passages, those with no vector of this width, each once and
        with its text's position. The latest come first."""
        lacking = _lengths(list(map(attrgetter("vector"), self.passages))) != width
        early = np.arange(len(lacking)) - self._firsts[self.owners] < most
        rows = np.flatnonzero(lacking & early & (width > 0))[::-1].tolist()
        return list(
            {id(self.passages[r]): (self.passages[r], int(self.owners[r])) for r in rows}.values()
        )


class Match:
    """A query's scores for each passage."""

    def __init__(self, passages: Sequence[Passage], query: Passage) -> None:
        self.keywords, self.coverage = _keywords(passages, query)
        """BM25; and the share of the query's terms, by rarity, that each passage holds."""
        self.meaning, self.nearness = _meaning(passages, query.vector)
        """Standard deviations above the mean; and the cosine as seen from the passages' centre,
        which unlike a plain cosine means much the same in each model. NaN with no vector."""


def fused(keywords: Scores, meaning: Scores, weight: float) -> Scores:
    """From 0 to 1, against the best. `weight` is that of meaning, where there is a vector."""
    keywords = _scaled(keywords)
    both = (1 - weight) * keywords + weight * _scaled(np.fmax(meaning, 0))
    return np.where(np.isnan(meaning), keywords, both)


def best(scores: Scores, least: float = 0) -> list[int]:
    """The positions of the scores above `least`, best first. Of equals, the later wins."""
    rows = np.flatnonzero(scores > least)
    return rows[np.argsort(scores[rows], kind="stable")[::-1]].tolist()  # type: ignore[no-any-return]


def _lengths(items: Sequence[Sized]) -> NDArray[np.int64]:
    return np.fromiter(map(len, items), np.int64, len(items))


def _scaled(scores: Scores) -> Scores:
    return scores / (scores.max(initial=0) or 1)


def _keywords(passages: Sequence[Passage], query: Passage) -> tuple[Scores, Scores]:
    wanted, count = np.unique(np.frombuffer(query.terms, np.int64)), len(passages)
    hashes = list(map(attrgetter("terms"), passages))
    terms = np.frombuffer(b"".join(hashes), np.int64)
    if not (len(wanted) and len(terms)):
        return np.zeros(count), np.zeros(count)
    lengths = _lengths(hashes) // 8
    hits = np.flatnonzero(np.isin(terms, wanted))
    owners = np.searchsorted(lengths.cumsum(), hits, side="right")
    pairs = owners * len(wanted) + np.searchsorted(wanted, terms[hits])
    pairs, times = np.unique(pairs, return_counts=True)
    row, term = np.divmod(pairs, len(wanted))
    holders = np.bincount(term, minlength=len(wanted))
    rarity = np.log1p((count - holders + 0.5) / (holders + 0.5))
    saturated = times * (K1 + 1) / (times + K1 * (1 - B + B * lengths[row] / lengths.mean()))
    bm25 = np.bincount(row, rarity[term] * saturated, count).astype(np.float64)
    # A term that no passage holds counts as much as the rarest that one could.
    rarest = np.log1p((count - 0.5) / 1.5)
    whole = min(np.minimum(rarity, rarest).sum(), WHOLE * rarest)
    return bm25, np.bincount(row, rarity[term], count) / whole


def _meaning(passages: Sequence[Passage], vector: bytes) -> tuple[Scores, Scores]:
    scores, nearness = np.full((2, len(passages)), np.nan)
    vectors = list(map(attrgetter("vector"), passages)) if vector else []
    rows = _lengths(vectors) == len(vector)
    if (count := int(rows.sum())) > 1:
        matrix = np.frombuffer(b"".join(compress(vectors, rows.tolist())), np.float32).reshape(
            count, -1
        )
        query, centre = np.frombuffer(vector, np.float32), np.full(count, 1 / count, "f4") @ matrix
        # What all passages have in common tells none apart, so each is taken from their centre.
        common, own = matrix @ centre - centre @ centre, matrix @ query - centre @ query
        lengths = np.sqrt(np.maximum(1 - 2 * common - centre @ centre, 1e-4))
        along = own / lengths
        scores[rows] = (along - along.mean()) / max(float(along.std()), 1e-3)
        cosines = (own - common) / lengths / max(float(np.linalg.norm(query - centre)), 0.01)
        # Two texts that are both unlike all the others need not be like each other.
        nearness[rows] = cosines * (own >= NEARER * (1 - centre @ query))
    return scores, nearness
