"""The score from which a question is served, set by how often such questions proved wrong.

Each miss shows for free whether its best candidate would have been right, and a sample of would-be
hits is sent to the model for the same purpose. The counts are kept by score, in the database.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.float64]

BINS = 40
SCORES = (np.arange(BINS) + 0.5) / BINS
PRIOR = ((0.1, 6.0, 3.0), (0.7, 60.0, 0.2))
"""Made-up trials, as score, count and wrong, which set the bar until there are real ones."""
TRUST = 100  # So many trials at one score weigh as much as the curve through all scores.
MARGIN = 0.8  # This share of `max_error` is aimed at, as a measure on a sample is rough.
UNSEEN = 1 / (1 + np.exp(10.5 * SCORES - 2.3))
"""The true risk at each score on half of Banking77. Embeddings miss many wrong answers, so their
trials can only show that the risk is higher. A verifier's can also show that it is lower."""
WORST = 5  # No question is served whose own risk is over so many times `max_error`.


class Tally(NamedTuple):
    """For each bin of scores: the questions, those that were tried, and the trials that failed."""

    asked: Counts
    tried: Counts
    wrong: Counts


def bin_of(score: float) -> int:
    return min(BINS - 1, max(0, int(score * BINS)))


def lowest_bin(tally: Tally, max_error: float, *, is_verified: bool) -> int:
    """The lowest bin from which on the hits are expected to be wrong no more often than allowed."""
    risks = (tally.wrong + TRUST * _curve(tally)) / (tally.tried + TRUST)
    risks = risks if is_verified else np.maximum(risks, UNSEEN)
    shares = tally.asked + 1
    means = np.cumsum((risks * shares)[::-1]) / np.cumsum(shares[::-1])
    allowed = (means <= MARGIN * max_error) & (
        np.maximum.accumulate(risks[::-1]) <= WORST * max_error
    )
    return BINS - 1 - int(np.flatnonzero(allowed).max(initial=-1))


def _curve(tally: Tally) -> Counts:
    """The risk at each score, by logistic regression, which also speaks for scores seldom tried."""
    scores, tried, wrong = map(
        np.concatenate, zip((SCORES, *tally[1:]), np.transpose(PRIOR), strict=True)
    )
    terms, weights = np.column_stack([scores, np.ones(len(scores))]), np.zeros(2)
    for _ in range(20):  # Newton's method needs about half as many steps.
        risks = 1 / (1 + np.exp(-terms @ weights))
        curvature = terms.T @ (terms * (tried * risks * (1 - risks))[:, None])
        weights += np.linalg.solve(curvature + 1e-3 * np.eye(2), terms.T @ (wrong - tried * risks))
    fitted: Counts = risks[:BINS]
    return fitted
