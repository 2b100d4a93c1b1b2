"""Which passages of a conversation are worth quoting, and which tools worth offering."""

import math
from collections.abc import Collection

import numpy as np

from lg_context.search.index import Found
from lg_context.search.scores import Match, Scores, best

# Chosen on three of LoCoMo's chats: see benchmarks/recall.py.
MEANING = 0.5  # Its weight against keywords.
NEIGHBOURS = 0.3 * 0.6 ** np.arange(6)  # The share of a score that goes 1, 2, ... passages away.
CUTOFF = 0.1  # Of the best score.
COVERAGE = 0.25  # Of the query's terms, that one passage must hold.
STANDS_OUT = 0.3  # Standard deviations above what chance would give the nearest passage.
# Chosen on half of MetaTool: see benchmarks/tools.py.
TOOLS_MEANING = 0.7


def worth_quoting(found: Found, missing: Collection[int]) -> list[int]:
    """Passages of the `missing` texts, best first; none if none bears on the query.

    A second query is the previous turn, which counts for less.
    """
    among = np.isin(found.owners, list(missing))
    scores = np.zeros(len(among))
    for match, weight in zip(found.matches, (1.0, 0.8), strict=False):
        if _bears(match, among):
            scores = np.maximum(scores, weight * match.fused(MEANING, among))
    if not scores.any():
        return []
    # An answer often shares no word with the question, but its neighbours do.
    kernel = np.concatenate([NEIGHBOURS[::-1], [1], NEIGHBOURS])
    spread: Scores = np.convolve(scores**2, kernel)[len(NEIGHBOURS) : -len(NEIGHBOURS)] * among
    return best(spread, CUTOFF * spread.max())


def _bears(match: Match, among: np.ndarray) -> bool:
    chance = math.sqrt(2 * math.log(len(among) + 1))
    return bool(
        (match.coverage[among] >= COVERAGE).any()
        or (match.meaning[among] >= chance + STANDS_OUT).any()
    )


def ranked_tools(found: Found, match: Match) -> list[int]:
    """The positions of the texts that match at all, each by its best passage."""
    return list(dict.fromkeys(found.owners[row] for row in best(match.fused(TOOLS_MEANING))))
