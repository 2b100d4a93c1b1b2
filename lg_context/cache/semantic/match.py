"""Which stored entry could answer a new question, and with what score. It does no I/O.

The cosine between two questions says little, as opposites can score higher than paraphrases. So the
score is a forecast, from what the nearby questions were answered, of how like the model's own
answer the stored one would be.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lg_context.cache.entries import Entry
from lg_context.cache.semantic.scale import Scale
from lg_context.cache.semantic.wording import Claims, Wording
from lg_context.vectors import Vectors, unpack

NEIGHBOURS = 32  # These are enough to show rival answers, and few enough to be quick.

# These were chosen on half of the Banking77 data set. The first three are limits on the distance to
# the nearest cached question, which is 0 for equal texts and about 1 for unrelated ones.
VERY_CLOSE = 0.05  # So near a question may add harmless words, by `Wording.restates`.
CLOSE = 0.15  # So near a question may have the same words, by `Wording.repeats`.
REACH = 0.4  # No further question is a candidate.
RIDGE = 0.2  # This is added to the kernel's diagonal, or near-copies would make weights unstable.
RIVALRY = 0.5  # This share of the forecast for the best other answer is taken off the score.
AKIN = 0.35  # Questions whose answers' gists are so alike vouch for a new one's words.


class Candidate(NamedTuple):
    entry: Entry
    score: float


class Neighbourhood:
    """The stored questions nearest to a new one, nearest first."""

    def __init__(
        self, question: str, vector: bytes, candidates: Sequence[Entry], scale: Scale
    ) -> None:
        vectors = unpack([entry.vector(0) for entry in candidates])
        cosines = vectors @ unpack([vector])[0]
        order = np.argsort(-cosines, kind="stable")[:NEIGHBOURS]
        self.entries: list[Entry] = [candidates[at] for at in order]
        self.cosine = float(cosines[order[0]])
        self._wording, self._scale = Wording.of(question), scale
        self._distances = scale.distance(cosines[order])
        self._between = scale.distance(vectors[order] @ vectors[order].T)

    def candidate(self) -> Candidate | None:
        """The entry to serve if its score is high enough, unless the wording rules it out."""
        if self._distances[0] > REACH:
            return None
        gists = self._scale.gist(unpack([entry.vector(1) for entry in self.entries]))
        likeness, weights = self._likeness(gists), self._weights()
        akin = likeness[0] > AKIN
        entry, score = self._repeated(akin), 1.0
        if entry is None:
            forecast = likeness @ weights
            # What counts for a rival is the part of its answer that the nearest one lacks.
            rivals = (forecast - likeness[0] * forecast[0]) / np.sqrt(1.05 - likeness[0] ** 2)
            entry, score = self._vouched_for(akin), float(forecast[0] - RIVALRY * rivals.max())
        return Candidate(entry, score) if entry else None

    def _weights(self) -> Vectors:
        """By kernel ridge regression, in which near-copies of one question share a single vote."""
        width = max(float(self._distances[-1]), REACH)
        kernel = np.exp(-self._between / width) + RIDGE * np.eye(len(self.entries))
        weights: Vectors = np.linalg.solve(kernel, np.exp(-self._distances / width))
        return weights

    def _likeness(self, gists: Vectors) -> Vectors:
        """Between each two answers. One that contradicts the nearest in a detail is not like it."""
        likeness: Vectors = gists @ gists.T
        own = Claims.of(self.entries[0].answer)
        for at in np.flatnonzero(likeness[0] > AKIN):
            if own.conflicts(Claims.of(self.entries[at].answer)):
                likeness[0, at] = likeness[at, 0] = 0
        return likeness

    def _repeated(self, akin: NDArray[np.bool_]) -> Entry | None:
        nearest, distance = Wording.of(self.entries[0].question), self._distances[0]
        is_alone = distance <= VERY_CLOSE and self._distances[~akin].min(initial=np.inf) > CLOSE
        is_repeat = distance <= CLOSE and self._wording.repeats(nearest)
        return (
            self.entries[0] if is_repeat or (is_alone and self._wording.restates(nearest)) else None
        )

    def _vouched_for(self, akin: NDArray[np.bool_]) -> Entry | None:
        """The nearest entry, if other questions with its answer use the new one's words."""
        group = [Wording.of(self.entries[at].question) for at in np.flatnonzero(akin)]
        fits = len(group) > 1 and self._wording.fits_among(group)
        return self.entries[0] if fits and not self._wording.opposes(group[0]) else None
