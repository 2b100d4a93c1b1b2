"""How well passages match a query. It loads numpy, and so is imported at the first search."""

from collections.abc import Callable, Sequence, Sized
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lg_context.search.passages import Passage

Scores = NDArray[np.float64]
Numbers = NDArray[np.int64]

K1, B = 1.2, 0.6
"""BM25's usual saturation of repeated terms, and its correction for a passage's length."""
NEARER = 0.08
"""Nearness is 0 unless a passage's plain cosine is this share of the way from the mean to 1."""
WHOLE = 10
"""A passage with this many rare terms of a query covers it fully, however long the query is."""
RANKED = 1000
"""No more than about so many passages are put in order, since no prompt takes more."""
UNSORTED = 4000
"""`Corpus.unsorted` is merged into `Corpus.sorted` once it has more than this many terms."""


class Corpus(NamedTuple):
    """The passages of some texts, in order. It is never changed, so searches can share it."""

    keys: list[int]
    passages: list[Passage]
    owners: Numbers
    """For each passage, the position in `keys` of the text that it comes from."""
    sizes: Numbers
    lengths: Numbers
    """For each passage, `sizes` has its length in bytes and `lengths` its number of terms."""
    sorted: Numbers
    unsorted: Numbers
    """Both arrays have a column for each term of each passage: its hash, the passage's position and
    how often it is there. New terms wait in `unsorted`, so that not every turn sorts them all."""

    def of(self, keys: list[int], read: Callable[[int], list[Passage]]) -> "Corpus":
        """The corpus for `keys`, reusing this one if they only add to its texts."""
        old = self if keys[: len(self.keys)] == self.keys else EMPTY
        texts = list(map(read, range(len(old.keys), len(keys))))
        new = list(chain.from_iterable(texts))
        owners = np.repeat(np.arange(len(old.keys), len(keys)), _lengths(texts))
        sizes = np.array([passage.size for passage in new], np.int64)
        lengths = _lengths([passage.terms for passage in new]) // 8
        terms = np.frombuffer(b"".join([passage.terms for passage in new]), np.int64)
        rows = np.repeat(np.arange(len(new)) + len(old.passages), lengths)
        ordered, rest = old.sorted, np.hstack([old.unsorted, _counted(terms, rows)])
        if old.keys and rest.shape[1] > UNSORTED:
            ordered, rest = np.concatenate([ordered, rest], axis=1), EMPTY.unsorted
            ordered = np.take(ordered, np.argsort(ordered[0], kind="stable"), axis=1)
        columns = ((old.owners, owners), (old.sizes, sizes), (old.lengths, lengths))
        owners, sizes, lengths = map(np.concatenate, columns)
        return Corpus(keys, old.passages + new, owners, sizes, lengths, ordered, rest)

    def occurrences(self, terms: Numbers) -> Numbers:
        """The columns of these sorted terms, each with its position among them for its hash."""
        hashes, recent = self.sorted[0], self.unsorted
        starts, ends = hashes.searchsorted(terms), hashes.searchsorted(terms, "right")
        spans = zip(starts.tolist(), ends.tolist(), strict=True)
        is_wanted = terms.take(terms.searchsorted(recent[0]), mode="clip") == recent[0]
        found = np.hstack([*(self.sorted[:, a:b] for a, b in spans), recent[:, is_wanted]])
        found[0] = terms.searchsorted(found[0])
        return found

    def unembedded(self, width: int, most: int) -> list[tuple[Passage, int]]:
        """The passages that lack a vector of `width` bytes, latest first, with their `owners`.

        Only each text's first `most` passages count. One that equal texts share is listed once.
        """
        lacking = _lengths([passage.vector for passage in self.passages]) != width
        is_early = np.arange(len(lacking)) - self.owners.searchsorted(self.owners) < most
        rows = np.flatnonzero(lacking & is_early & (width > 0))[::-1].tolist()
        found = {id(self.passages[r]): (self.passages[r], int(self.owners[r])) for r in rows}
        return list(found.values())


_NONE, _NO_TERMS = np.zeros(0, np.int64), np.zeros((3, 0), np.int64)
EMPTY = Corpus([], [], _NONE, _NONE, _NONE, _NO_TERMS, _NO_TERMS)


class Found(NamedTuple):
    corpus: Corpus
    matches: "list[Match]"
    """One for each query."""
    error: Exception | None  # Set if the embeddings failed.


class Match:
    """A query's scores for each passage."""

    def __init__(self, corpus: Corpus, query: Passage) -> None:
        self.keywords, self.coverage = _keywords(corpus, query)
        """Each passage's BM25 score, and its share of the query's terms, weighted by rarity."""
        self.meaning, self.nearness = _meaning(corpus.passages, query.vector)
        """`meaning` ranks the passages by their vectors, in standard deviations above the mean.
        `nearness` is the cosine once the passages' mean vector is taken from both sides, which
        has much the same scale in every model. Both are NaN for a passage with no vector."""


def fused(keywords: Scores, meaning: Scores, weight: float) -> Scores:
    """Blend both scores into one from 0 to 1. `meaning` gets `weight`, unless it is NaN."""
    keywords = _scaled(keywords)
    both = (1 - weight) * keywords + weight * _scaled(np.fmax(meaning, 0))
    return np.where(np.isnan(meaning), keywords, both)


def best(scores: Scores, least: float = 0) -> list[int]:
    """The positions of the scores above `least`, best first. In a tie, the later comes first."""
    rows = np.flatnonzero(scores > least)
    if len(rows) > RANKED:
        rows = rows[scores[rows] >= np.partition(scores[rows], -RANKED)[-RANKED]]
    return rows[np.argsort(scores[rows], kind="stable")[::-1]].tolist()  # type: ignore[no-any-return]


def _counted(terms: Numbers, rows: Numbers) -> Numbers:
    """The columns for these occurrences. A passage's terms are sorted, so equal ones adjoin."""
    is_first = np.ones(len(terms), bool)
    is_first[1:] = (terms[1:] != terms[:-1]) | (rows[1:] != rows[:-1])
    firsts = np.flatnonzero(is_first)
    return np.array([terms[firsts], rows[firsts], np.diff(firsts, append=len(terms))], np.int64)


def _lengths(items: Sequence[Sized]) -> NDArray[np.int64]:
    return np.fromiter(map(len, items), np.int64, len(items))


def _scaled(scores: Scores) -> Scores:
    return scores / (scores.max(initial=0) or 1)


def _keywords(corpus: Corpus, query: Passage) -> tuple[Scores, Scores]:
    wanted, lengths = np.unique(np.frombuffer(query.terms, np.int64)), corpus.lengths
    count = len(lengths)
    if not (len(wanted) and lengths.any()):
        return np.zeros(count), np.zeros(count)
    term, row, times = corpus.occurrences(wanted)
    holders = np.bincount(term, minlength=len(wanted))
    rarity = np.log1p((count - holders + 0.5) / (holders + 0.5))
    weights, damping = rarity[term], K1 * (1 - B + B * lengths / lengths.mean())
    saturated = times * (K1 + 1) / (times + damping[row])
    bm25 = np.bincount(row, weights * saturated, count).astype(np.float64)
    # A query's term that no passage holds counts only as much as one that a single passage holds.
    rarest = np.log1p((count - 0.5) / 1.5)
    whole = min(np.minimum(rarity, rarest).sum(), WHOLE * rarest)
    return bm25, np.bincount(row, weights, count) / whole


def _meaning(passages: Sequence[Passage], vector: bytes) -> tuple[Scores, Scores]:
    scores, nearness = np.full((2, len(passages)), np.nan)
    vectors = [passage.vector for passage in passages] if vector else []
    rows = _lengths(vectors) == len(vector)
    if (count := int(rows.sum())) > 1:
        matrix = np.frombuffer(b"".join(compress(vectors, rows.tolist())), np.float32).reshape(
            count, -1
        )
        query, centre = np.frombuffer(vector, np.float32), np.full(count, 1 / count, "f4") @ matrix
        # What all passages share cannot tell them apart, so their mean vector is subtracted.
        common, own = matrix @ centre - centre @ centre, matrix @ query - centre @ query
        lengths = np.sqrt(np.maximum(1 - 2 * common - centre @ centre, 1e-4))
        along = own / lengths
        scores[rows] = (along - along.mean()) / max(float(along.std()), 1e-3)
        cosines = (own - common) / lengths / max(float(np.linalg.norm(query - centre)), 0.01)
        # Two texts that are both far from the mean can seem near, so the plain cosine must agree.
        nearness[rows] = cosines * (own >= NEARER * (1 - centre @ query))
    return scores, nearness
