"""Passages, the unit of search. Each keeps its offsets, term hashes and vector, but no text."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass

from lg_context.search.terms import terms

WIDTH = 700  # A passage's rough size limit in bytes, which track tokens in any script.
LONGEST = 20_000_000  # At most this many characters of one text are searched, to bound memory.
OVERHEAD = 400  # A passage's Python objects take about this many bytes.
_BREAKS = (("\n",), (". ", "。", "？", "！"), (" ", ",", "，"))


@dataclass(slots=True)
class Passage:
    start: int
    end: int
    size: int
    """The passage's length in bytes of UTF-8."""
    terms: bytes
    """A 64-bit hash of each term, in rising order. Python salts them for this process."""
    vector: bytes = b""
    """Its unit vector as 32-bit floats, or empty until it is embedded."""
    is_saved: bool = False
    """Whether that vector is in the thread's archive."""

    @classmethod
    def of(cls, text: str, start: int = 0) -> "Passage":
        hashes = array("q", sorted(map(hash, terms(text)))).tobytes()
        return cls(start, start + len(text), _size(text), hashes)

    @property
    def memory(self) -> int:
        return OVERHEAD + len(self.terms) + len(self.vector)


def passages(text: str) -> list[Passage]:
    pieces = ((start, text[start:end]) for start, end in _cuts(text[:LONGEST]))
    return [Passage.of(piece, start) for start, piece in pieces if not piece.isspace()]


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _cuts(text: str) -> Iterator[tuple[int, int]]:
    """Cut a text into ranges of up to about `WIDTH` bytes, at line, sentence or word ends."""
    start = 0
    while start < len(text):
        sample = text[start : start + WIDTH]
        end = min(len(text), start + WIDTH * len(sample) // _size(sample))
        if end < len(text):
            middle = (start + end) // 2
            found = (max(text.rfind(mark, middle, end) for mark in marks) for marks in _BREAKS)
            end = next((at + 1 for at in found if at >= 0), end)
        yield start, end
        start = end
