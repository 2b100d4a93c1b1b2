"""One embedding model's scale, so that the match rule means the same under any model."""

from collections.abc import Sequence

import numpy as np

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
# These three were set by judgement, and checked on the Banking77 data set.
SAMPLE = 128  # The scale is learnt from this many of the latest answers.
_REPEAT = 0.15  # Answers closer than this count once. Unrelated texts are about 1 apart.
_BOILERPLATE = 3  # A feature that about this many different answers share starts to be damped.


class Scale:
    """Learns how far apart unrelated texts are from the probes, and boilerplate from answers."""

    def __init__(self, probes: Vectors, answers: Sequence[bytes] = ()) -> None:
        pairs = (probes @ probes.T)[np.triu_indices(len(probes), 1)]
        self.span = max(1 - float(pairs.mean()), 1e-3)
        sample = np.concatenate([probes, unpack(answers)]) if answers else probes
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

    def distance(self, cosines: Vectors) -> Vectors:
        """Convert cosines to distances: 0 for equal texts, and about 1 for unrelated ones."""
        distances: Vectors = (1 - cosines).clip(0) / np.float32(self.span)
        return distances

    def gist(self, answers: Vectors) -> Vectors:
        """Answers' vectors, less what many different answers share: greetings, tone, templates."""
        centred = answers - self.centre
        return unit(centred - (centred @ self.axes.T * self.damping) @ self.axes)
