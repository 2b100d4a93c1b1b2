"""One embedding model's scale, so that the match rule means the same under any model."""

from collections.abc import Sequence

import numpy as np

from lg_context.cache.entries import Entry
from lg_context.vectors import Vectors, unit, unpack

PROBES = [
    "What time does the museum open on Sundays?",
    "My laptop will not connect to the printer.",
    "Simmer the lentils until they are soft.",
    "Who won the marathon last spring?",
    "Your parcel left our warehouse this morning.",
    "How do bees find their way home?",
    "The tenant must give a month's notice.",
    "Is it safe to drive with a cracked windscreen?",
    "Interest is added to the loan every quarter.",
    "Write a short poem about the sea.",
    "Rest the ankle and keep it raised.",
    "Why did the Roman Empire split?",
]
"""These unrelated sentences are embedded once for each model, and are part of the stored format."""
# These were set by judgement, and checked on half of the Banking77 data set.
SAMPLE, _FOR_BOILERPLATE = 2000, 128  # The scale is learnt from so many of the latest entries.
_HALF_LEARNT = 300  # With so many entries, what questions predict is half of an answer's gist.
_MOST_DIMENSIONS = 384  # Longer vectors are projected down, as learning takes cubic time.
_REPEAT = 0.15  # Answers closer than this count once. Unrelated texts are about 1 apart.
DOUBT, STRICTEST = 3.1, 0.58
"""Two answers differ if their likeness is under the usual one to this power, and under the limit.
So answers that are worded freely may stray far, and those from a template hardly at all."""
_USUAL = 0.6  # This stands in for the usual likeness until there are entries to measure it on.
_BOILERPLATE = 3  # A feature that about this many different answers share starts to be damped.


class Scale:
    """Learns how far apart unrelated texts are from the probes, and from the entries which parts of
    an answer are its substance and which only its wording."""

    def __init__(self, probes: Vectors, entries: Sequence[Entry] = ()) -> None:
        pairs = (probes @ probes.T)[np.triu_indices(len(probes), 1)]
        self.span = max(1 - float(pairs.mean()), 1e-3)
        answers = unpack([entry.vector(1) for entry in entries]) if entries else probes[:0]
        sample = np.concatenate([probes, answers[:_FOR_BOILERPLATE]])
        # A popular answer must not be mistaken for boilerplate.
        repeats = np.tril(self.distance(sample @ sample.T) < _REPEAT, -1).any(axis=1)
        sample = sample[~repeats]
        self.centre = sample.mean(axis=0)
        centred = sample - self.centre
        # The principal axes of the sample are what its answers share, so the largest are damped.
        variances, mixes = np.linalg.eigh(centred @ centred.T)
        self.axes = unit(mixes.T @ centred)
        shares = variances.clip(0) / max(variances.sum(), 1e-9)
        self.damping = 1 - 1 / np.sqrt(1 + shares * len(sample) / _BOILERPLATE)
        self.learnt, self.mean, self.substance = 0.0, self.centre, probes.T[:, :0]
        usual = _USUAL
        if len(entries) > len(probes):
            questions = unpack([entry.vector(0) for entry in entries])
            self.learnt = len(entries) / (len(entries) + _HALF_LEARNT)
            self.mean, self.substance = answers.mean(axis=0), _predictable(answers, questions)
            usual += self.learnt * (_usual_likeness(self.gist(answers), questions) - usual)
        self.least = min(max(usual, _USUAL) ** DOUBT, STRICTEST)

    def agree(self, one: bytes, other: bytes) -> bool:
        """Whether two answers' vectors are as alike as two wordings of one answer are here."""
        gists = self.gist(unpack([one, other]))
        return float(gists[0] @ gists[1]) >= self.least

    def distance(self, cosines: Vectors) -> Vectors:
        """Convert cosines to distances: 0 for equal texts, and about 1 for unrelated ones."""
        distances: Vectors = (1 - cosines).clip(0) / np.float32(self.span)
        return distances

    def gist(self, answers: Vectors) -> Vectors:
        """Answers' vectors, less what many different answers share: greetings, tone, templates."""
        centred = answers - self.centre
        plain = unit(centred - (centred @ self.axes.T * self.damping) @ self.axes)
        if not self.learnt:
            return plain
        substance = unit((answers - self.mean) @ self.substance)
        return unit(np.hstack([plain * (1 - self.learnt) ** 0.5, substance * self.learnt**0.5]))


def _usual_likeness(gists: Vectors, questions: Vectors) -> float:
    """Between the answers to the closest pairs of questions, which mostly ask the same."""
    cosines = np.tril(questions @ questions.T, -1)[1:]
    closest = np.argsort(-cosines.max(axis=1))[: len(cosines) // 4]
    return float(np.median((gists[closest + 1] * gists[cosines[closest].argmax(axis=1)]).sum(1)))


def _predictable(answers: Vectors, questions: Vectors) -> Vectors:
    """A projection of answers on what their questions predict, by canonical correlation.

    A model's choice of words does not depend on the question, so this leaves it out.
    """
    ours, theirs = _whitening(answers), _whitening(questions)
    crossed = ((answers - answers.mean(axis=0)) @ ours).T @ (
        (questions - questions.mean(axis=0)) @ theirs
    )
    axes, correlations, _ = np.linalg.svd(crossed / len(answers))
    projection: Vectors = ours @ axes * np.sqrt(correlations)
    return projection


def _whitening(vectors: Vectors) -> Vectors:
    """A projection after which the vectors vary about as much in every direction."""
    if (size := vectors.shape[1]) > _MOST_DIMENSIONS:
        down = np.random.default_rng(0).standard_normal((size, _MOST_DIMENSIONS), dtype=np.float32)
    else:
        down = np.eye(size, dtype=np.float32)
    centred = (vectors - vectors.mean(axis=0)) @ down
    variances, axes = np.linalg.eigh(centred.T @ centred / len(vectors))
    whitening: Vectors = down @ axes / np.sqrt(variances.clip(0) + max(variances.mean(), 1e-9))
    return whitening
