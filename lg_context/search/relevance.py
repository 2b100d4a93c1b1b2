"""Which passages of a conversation are worth quoting, and which tools worth offering."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lg_context.search.scores import Found, Match, Scores, best, fused

Mask = NDArray[np.bool_]

# Chosen on three of LoCoMo's chats: see benchmarks/recall.py.
MEANING = 0.5  # Its weight against keywords.
NEIGHBOURS = 0.3 * 0.6 ** np.arange(6)  # The share of a score that goes 1, 2, ... passages away.
CUTOFF = (0.28, 0.1)  # Of the best score: with no confidence, and with all.
# From where the best passage begins to be worth quoting, to where it surely is.
COVERAGE, NEARNESS = (0.18, 0.35), (0.35, 0.45)
UNCONFIRMED = 0.5  # What shared words are worth by themselves, where there is a vector too.
# Likewise its score over that of the best reply or result in the prompt. Most turns only carry
# on from the last, so one that seeks nothing needs a clear lead.
LEAD_IF_SOUGHT, LEAD = (0.65, 1.3), (1.5, 2.5)
# Chosen on half of MetaTool: see benchmarks/tools.py.
TOOLS_MEANING = 0.75
NAME = 0.6  # The weight of a tool's name against its description.


class Quotable(NamedTuple):
    rows: list[int]
    """Passages, best first."""
    confidence: float
    """From 0 to 1, how sure they are to help."""
    size: int
    """Bytes in all that the prompt lacks."""


def worth_quoting(
    found: Found, whole: Collection[int], rivals: Collection[int], sought: bool
) -> Quotable:
    """The best passages outside the texts that the prompt holds `whole`.

    They help less if `rivals`, some of those texts, match as well. A second query is the previous
    turn, which counts for less.
    """
    among, shown = (
        ~np.isin(found.corpus.owners, list(whole)),
        np.isin(found.corpus.owners, list(rivals)),
    )
    scores, confidence = np.zeros(len(among)), 0.0
    for match, weight in zip(found.matches, (1.0, 0.8), strict=False):
        if sure := _confidence(match, among, shown & (weight == 1), sought):
            own = fused(match.keywords * among, match.meaning * among, MEANING)
            scores, confidence = np.maximum(scores, weight * own), max(confidence, weight * sure)
    if not confidence:
        return Quotable([], 0, 0)
    # An answer often shares no word with the question, but its neighbours do.
    kernel = np.concatenate([NEIGHBOURS[::-1], [1], NEIGHBOURS])
    spread: Scores = np.convolve(scores**2, kernel)[len(NEIGHBOURS) : -len(NEIGHBOURS)] * among
    rows = best(spread, float(np.interp(confidence, (0, 1), CUTOFF) * spread.max()))
    sizes = found.corpus.sizes
    return Quotable(rows, confidence, int(sizes @ among))


def _confidence(match: Match, among: Mask, shown: Mask, sought: bool) -> float:
    coverage = match.coverage * np.where(np.isnan(match.nearness), 1, UNCONFIRMED)
    bears = max(_sure(coverage[among], COVERAGE), _sure(match.nearness[among], NEARNESS))
    scores = fused(match.keywords, match.meaning, MEANING)
    leads = scores[among] / scores[shown].max(initial=1e-6)
    return bears * _sure(leads, LEAD_IF_SOUGHT if sought else LEAD)


def _sure(scores: Scores, scale: tuple[float, float]) -> float:
    return float(np.interp(np.fmax.reduce(scores, initial=0), scale, (0.25, 1), left=0))


def ranked_tools(found: Found, match: Match, count: int) -> list[int]:
    """The tools that match at all, best first. Each has two texts: its name, then the rest."""

    def by_tool(scores: Scores, absent: float) -> Scores:
        texts: Scores = np.full(2 * count, absent)
        np.fmax.at(texts, found.corpus.owners, scores)
        return texts.reshape(count, 2) @ np.array([NAME, 1], np.float64)

    return best(fused(by_tool(match.keywords, 0.0), by_tool(match.meaning, np.nan), TOOLS_MEANING))
