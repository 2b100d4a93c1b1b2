"""Which passages of a conversation are worth quoting, and which tools worth offering."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lg_context.search.scores import Found, Match, Scores, best, fused

Mask = NDArray[np.bool_]

# These were chosen on three of LoCoMo's chats, to quote much evidence and little else.
MEANING = 0.5  # Embeddings have this share of a passage's score, and keywords the rest.
NEIGHBOURS = 0.3 * 0.6 ** np.arange(6)  # A passage lends these shares to those 1, 2, ... away.
CUTOFF_UNSURE, CUTOFF_SURE = 0.28, 0.1  # A passage needs this share of the best score to be quoted.
UNCONFIRMED = 0.5  # Shared words alone are weaker evidence when embeddings could have agreed.
# Confidence rises from 0 to 1 over each of the following ranges.
COVERAGE = (0.18, 0.35)  # A passage holds this share of the query's terms.
NEARNESS = (0.35, 0.45)  # A passage has this cosine with the query.
LEAD_IF_SOUGHT = (0.65, 1.3)  # A passage scores this many times the best that the prompt holds.
LEAD = (1.5, 2.5)  # A request that seeks nothing mostly carries on, so it needs a clearer lead.

TOOLS_MEANING = 0.75  # On MetaTool, this share for embeddings finds more tools than a half does.


class Quotable(NamedTuple):
    rows: list[int]
    """The positions of the passages, best first."""
    confidence: float
    """How likely they are to help, from 0 to 1."""
    size: int
    """The bytes in all the passages that have left the prompt."""


def worth_quoting(
    found: Found, whole: Collection[int], rivals: Collection[int], sought: bool
) -> Quotable:
    """The best passages outside the texts that the prompt holds `whole`.

    Confidence is lower if `rivals`, which are among those texts, match the request as well.
    A second query is the previous turn, which has no rivals because the prompt always matches it.
    """
    among = ~np.isin(found.corpus.owners, list(whole))
    shown = np.isin(found.corpus.owners, list(rivals))
    scores, confidence = np.zeros(len(among)), 0.0
    for match in found.matches:
        if sure := _confidence(match, among, shown & (match is found.matches[0]), sought):
            own = fused(match.keywords * among, match.meaning * among, MEANING)
            scores, confidence = np.maximum(scores, own), max(confidence, sure)
    if not confidence:
        return Quotable([], 0, 0)
    # An answer often shares no word with the question, but its neighbours do. Squaring keeps
    # many weak matches from adding up to a strong one.
    kernel = np.concatenate([NEIGHBOURS[::-1], [1], NEIGHBOURS])
    spread: Scores = np.convolve(scores**2, kernel)[len(NEIGHBOURS) : -len(NEIGHBOURS)] * among
    cutoff = np.interp(confidence, (0, 1), (CUTOFF_UNSURE, CUTOFF_SURE))
    rows = best(spread, float(cutoff * spread.max()))
    return Quotable(rows, confidence, int(found.corpus.sizes @ among))


def _confidence(match: Match, among: Mask, shown: Mask, sought: bool) -> float:
    coverage = match.coverage * np.where(np.isnan(match.nearness), 1, UNCONFIRMED)
    relevant = max(_ramp(coverage[among], COVERAGE), _ramp(match.nearness[among], NEARNESS))
    scores = fused(match.keywords, match.meaning, MEANING)
    leads = scores[among] / scores[shown].max(initial=1e-6)
    return relevant * _ramp(leads, LEAD_IF_SOUGHT if sought else LEAD)


def _ramp(scores: Scores, bounds: tuple[float, float]) -> float:
    """Where the best score lies between the bounds, from 0 to 1."""
    return float(np.interp(np.fmax.reduce(scores, initial=0), bounds, (0, 1)))


def ranked_tools(found: Found, match: Match, count: int) -> list[int]:
    """The tools that match at all, best first. Each has two texts: its name, then the rest."""

    def by_tool(scores: Scores, absent: float) -> Scores:
        texts: Scores = np.full(2 * count, absent)
        np.fmax.at(texts, found.corpus.owners, scores)
        return texts[::2] + texts[1::2]

    return best(fused(by_tool(match.keywords, 0.0), by_tool(match.meaning, np.nan), TOOLS_MEANING))
