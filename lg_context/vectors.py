"""Normalising and packing what an embedding model returns. Importing this loads numpy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]


def unit(vectors: Any) -> Vectors:
    """A vector, or each row of a matrix, at length 1. A vector of zeros stays as it is."""
    array = np.asarray(vectors, dtype=np.float32)
    if not array.size or not np.isfinite(array).all():
        raise ValueError("The embeddings returned an empty vector, or one that is not finite.")
    lengths = np.linalg.norm(array, axis=-1, keepdims=True)
    return (array / np.where(lengths, lengths, 1)).astype(np.float32, copy=False)


def pack(vectors: Vectors) -> bytes:
    """As 16-bit floats, which is how they are stored."""
    return vectors.astype("<f2").tobytes()


def unpack(packed: Sequence[bytes]) -> Vectors:
    return np.frombuffer(b"".join(packed), "<f2").reshape(len(packed), -1).astype(np.float32)


def halved(vector: bytes) -> bytes:
    """The bytes of a vector of 32-bit floats, packed."""
    return pack(np.frombuffer(vector, np.float32))
