"""Which passages of a conversation are worth quoting, and which tools worth offering."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lg_context.search.scores import Found, Match, Scores, best, fused

Mask = NDArray[np.bool_]

# These were tuned on three chats of the LoCoMo benchmark, to quote much evidence and little else.
MEANING = 0.5  # Embeddings have this share of a passage's score, and keywords the rest.
NEIGHBOURS = 0.3 * 0.6 ** np.arange(6)  # The share of a score lent to passages 1, 2, ... away.
# To be quoted, a passage needs this share of the best score, at confidence 0 and at confidence 1.
CUTOFF_UNSURE, CUTOFF_SURE = 0.28, 0.1
UNCONFIRMED = 0.5  # Coverage is scaled by this if there are vectors, as words then prove less.
# Each pair is a range, over which the confidence that quotes will help rises from 0 to 1.
COVERAGE = (0.18, 0.35)  # The share of the query's terms that a passage holds.
NEARNESS = (0.35, 0.45)  # A passage's cosine with the query, as in `Match.nearness`.
LEAD_IF_SOUGHT = (0.65, 1.3)  # A passage's score divided by the best score inside the prompt.
LEAD = (1.5, 2.5)  # The same ratio, stricter if the request does not ask for something earlier.

TOOLS_MEANING = 0.75  # `MEANING` for tools. On the MetaTool benchmark it finds more than 0.5 does.
NAME = 0.6  # The weight of a tool's name against its description. At 1, 2% fewer tools are found.


class Quotable(NamedTuple):
    rows: list[int]
    """The positions of the passages, best first."""
    confidence: float
    """How likely the passages are to help with the request, from 0 to 1."""
    size: int
    """The bytes in all the passages that have left the prompt."""


def worth_quoting(
    found: Found, whole: Collection[int], rivals: Collection[int], sought: bool
) -> Quotable:
    """Rank the passages that have left the prompt, and estimate how likely they are to help.

    `whole` are the positions of the texts still in the prompt. Confidence drops if `rivals`, some
    of those, match the request too. A second query, the previous turn, ignores the rivals because
    the prompt always matches it. `sought` says that the request asks for something earlier.
    """
    among, shown = ~_of_texts(found, whole), _of_texts(found, rivals)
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


def _of_texts(found: Found, positions: Collection[int]) -> Mask:
    """Which passages come from the texts at these positions."""
    texts = np.zeros(len(found.corpus.keys), bool)
    texts[list(positions)] = True
    return texts[found.corpus.owners]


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
    """The positions of matching tools, best first. Each has two texts: its name, and the rest."""

    def by_tool(scores: Scores, absent: float) -> Scores:
        texts: Scores = np.full(2 * count, absent)
        np.fmax.at(texts, found.corpus.owners, scores)
        return NAME * texts[::2] + texts[1::2]

    return best(fused(by_tool(match.keywords, 0.0), by_tool(match.meaning, np.nan), TOOLS_MEANING))
