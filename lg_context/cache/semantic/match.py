"""The match rule: which stored entry, if any, answers a new question. It does no I/O.

The cosine between two questions says little, as opposites can score higher than paraphrases. So
the rule also checks whether the nearby questions got the same answer, and improves as entries grow.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lg_context.cache.entries import Entry
from lg_context.cache.semantic.scale import Scale
from lg_context.cache.semantic.wording import Claims, Wording
from lg_context.vectors import Vectors, unpack

NEIGHBOURS = 32  # Set by judgement: enough to show rival answers, and few enough to be quick.

# These were tuned together on half of the Banking77 data set. The first four are limits on the
# distance to the nearest cached question, which is 0 for equal texts and about 1 for unrelated.
VERY_CLOSE = 0.05  # A hit if `Wording.restates`, and no different answer is within `CLOSE`.
CLOSE = 0.15  # A hit if the two questions have the same words, by `Wording.repeats`.
NEAR = 0.25  # A miss within this distance is shown to the verifier, if there is one.
REACH = 0.4  # Beyond this distance, nothing is a hit.
AGREEMENT = 0.55  # Two answers count as the same if the cosine of their gists is above this.
# The nearest question's group must win the neighbours' vote by this margin. For scale, a lone
# neighbour that equals the new question has a vote of about 0.8.
LEAD = 0.42
SPREAD = 1.5  # The distance to a group may be this many times the mean gap between its members.
RIDGE = 0.2  # Added to the kernel's diagonal, or near-copies would make the votes unstable.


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
        self._wording = Wording.of(question)
        self._scale = scale
        self._distances = scale.distance(cosines[order])
        self._between = scale.distance(vectors[order] @ vectors[order].T)

    def match(self) -> Entry | None:
        if self._distances[0] > REACH:
            return None
        nearest = Wording.of(self.entries[0].question)
        if self._distances[0] <= CLOSE and self._wording.repeats(nearest):
            return self.entries[0]
        gists = self._scale.gist(unpack([entry.vector(1) for entry in self.entries]))
        likeness = gists @ gists.T
        agreeing = self._agreeing(likeness)
        if agreeing.sum() > 1 and (entry := self._by_agreement(agreeing, likeness)):
            return entry
        rival = self._distances[~agreeing].min(initial=np.inf)
        alone = self._distances[0] <= VERY_CLOSE and rival > CLOSE
        return self.entries[0] if alone and self._wording.restates(nearest) else None

    def near_miss(self) -> Entry | None:
        """The nearest entry, if it is within `NEAR` and its wording does not rule it out."""
        entry = self.entries[0]
        opposed = self._wording.opposes(Wording.of(entry.question))
        return entry if self._distances[0] <= NEAR and not opposed else None

    def _agreeing(self, likeness: Vectors) -> NDArray[np.bool_]:
        """A mask of the neighbours whose answer is the same as the nearest one's."""
        agreeing = np.zeros(len(self.entries), bool)
        accepted: set[Claims] = set()
        for at in np.flatnonzero(likeness[0] > AGREEMENT):
            claims = Claims.of(self.entries[at].answer)
            if claims in accepted or not any(map(claims.conflicts, accepted)):
                accepted.add(claims)
                agreeing[at] = True
        return agreeing

    def _by_agreement(self, agreeing: NDArray[np.bool_], likeness: Vectors) -> Entry | None:
        if not self._within(agreeing) or self._lead(agreeing, likeness) < LEAD:
            return None
        entries = [self.entries[at] for at in np.flatnonzero(agreeing)]
        wordings = [Wording.of(entry.question) for entry in entries]
        if not self._wording.fits_among(wordings):
            return None
        pairs = zip(entries, wordings, strict=True)
        return next((entry for entry, other in pairs if not self._wording.opposes(other)), None)

    def _within(self, agreeing: NDArray[np.bool_]) -> bool:
        """Whether the question is about as near to the group as its members are to each other.

        The vote is not enough, as a small cache may have no rival answer nearby to vote against it.
        """
        gaps = np.sort(self._between[agreeing][:, agreeing], axis=1)[:, 1]
        return bool(self._distances[0] <= max(CLOSE, SPREAD * gaps.mean()))

    def _lead(self, agreeing: NDArray[np.bool_], likeness: Vectors) -> float:
        """The total vote of the agreeing neighbours, minus that of the strongest other answer.

        Votes are weights from kernel ridge regression, so near-copies of one question share a
        single vote instead of outvoting the rest.
        """
        width = max(float(self._distances[-1]), REACH)
        kernel = np.exp(-self._between / width) + RIDGE * np.eye(len(self.entries))
        weights = np.linalg.solve(kernel, np.exp(-self._distances / width))
        others = (likeness[~agreeing][:, ~agreeing] > AGREEMENT) @ weights[~agreeing]
        return float(weights[agreeing].sum() - others.max(initial=0))
