"""How well passages match a query. This module alone needs numpy, and is imported on first use."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lg_context.search.passages import Passage

Scores = NDArray[np.float64]

K1, B = 1.2, 0.6  # BM25's saturation of repeated terms, and its correction for length.
BLOCK = 512  # Vectors multiplied at once.


def packed(vectors: Any, count: int) -> list[bytes]:
    """An embedding model's answer for `count` texts, as `Passage.vector`."""
    matrix = np.array(vectors, dtype=np.float32)
    if matrix.ndim != 2 or len(matrix) != count or not matrix.size or not np.isfinite(matrix).all():
        raise ValueError("The embeddings did not return one finite vector for each text.")
    matrix /= np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
    return [row.tobytes() for row in matrix]


class Match:
    """A query's scores for each passage."""

    def __init__(self, passages: Sequence[Passage], query: Passage) -> None:
        self.keywords, self.coverage = _keywords(passages, query)
        """BM25; and the share of the query's terms, by rarity, that each passage holds."""
        self.meaning = _meaning(passages, query.vector)
        """Standard deviations above the mean cosine, or NaN with no vector. Cosines themselves
        mean something else in each model."""

    def fused(self, weight: float, among: Any = True) -> Scores:
        """From 0 to 1, against the best `among` these passages. `weight` is that of meaning."""
        keywords = _scaled(np.where(among, self.keywords, 0))
        meaning = _scaled(np.where(among, np.fmax(self.meaning, 0), 0))
        both = (1 - weight) * keywords + weight * meaning
        return np.where(np.isnan(self.meaning), keywords, both)


def best(scores: Scores, least: float = 0) -> list[int]:
    """The positions of the scores above `least`, best first. Of equals, the later wins."""
    order = np.argsort(scores, kind="stable")[::-1]
    return order[scores[order] > least].tolist()  # type: ignore[no-any-return]


def _scaled(scores: Scores) -> Scores:
    return scores / (scores.max(initial=0) or 1)


def _keywords(passages: Sequence[Passage], query: Passage) -> tuple[Scores, Scores]:
    wanted, count = np.unique(np.frombuffer(query.terms, np.int64)), len(passages)
    hashes = [passage.terms for passage in passages]
    terms = np.frombuffer(b"".join(hashes), np.int64)
    if not (len(wanted) and len(terms)):
        return np.zeros(count), np.zeros(count)
    lengths = np.fromiter(map(len, hashes), np.int64, count) // 8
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
    whole = np.minimum(rarity, np.log1p((count - 0.5) / 1.5)).sum()
    return bm25, np.bincount(row, rarity[term], count) / whole


def _meaning(passages: Sequence[Passage], vector: bytes) -> Scores:
    scores = np.full(len(passages), np.nan)
    rows = [i for i, p in enumerate(passages) if len(p.vector) == len(vector)] if vector else []
    if len(rows) > 1:
        query = np.frombuffer(vector, np.float32)
        for at in range(0, len(rows), BLOCK):
            block = rows[at : at + BLOCK]
            matrix = np.frombuffer(b"".join([passages[i].vector for i in block]), np.float32)
            scores[block] = matrix.reshape(len(block), -1) @ query
        scores = (scores - np.nanmean(scores)) / max(float(np.nanstd(scores)), 1e-6)
    return scores
