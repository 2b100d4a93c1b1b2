"""What prompts cost and keep, judged by them alone. The benchmarks judge the peers by this too."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import takewhile
from operator import eq
from typing import NamedTuple

import numpy as np
from langchain_core.messages import BaseMessage
from numpy.typing import NDArray

from lg_context.messages.calls import calls
from lg_context.messages.content import body, content_hashes
from lg_context.messages.kinds import is_request
from lg_context.recent import Recent
from lg_context.values import strings
from lg_context.window.prices import Tokens
from lg_context.window.usage import LEAST_CACHED

IDENTIFIER = re.compile(
    r"(?<![\w.-])(?:[\w.-]++/)+[\w.-]*\w"  # Paths
    r"|\b[A-Za-z_]\w++(?:\.[A-Za-z_]\w++)+"  # Dotted names
    r"|\b\w*[A-Za-z\d]_\w+"  # snake_case
    r"|\b(?=[A-Za-z]*[a-z][A-Z]\w)\w+"  # camelCase
    r"|\b(?=[A-Z]*+\d)(?=\d*+[A-Z])[A-Z\d]{5,}\b",  # Codes
    re.A,
)
SHORTEST_COPY = 8  # A shorter line or identifier may equal an earlier one by chance.
RUN_BITS = 24  # Of 16 million places for runs of text, a long session fills about a tenth.
SQUASHED = 50_000_000  # So many characters of prompts are kept ready for searching.

_ESCAPES = re.compile(r"\\+[nrt]")
_UNSEEN = str.maketrans("", "", "\"'\\")


def arguments(message: BaseMessage) -> list[str]:
    return strings([call["args"] for call in calls(message)], keys=False)


def readable(message: BaseMessage) -> str:
    """All the text that a model could copy from this message."""
    return "\n".join([body(message), *arguments(message)])


def squashed(text: str) -> str:
    """The text without spacing, quotes and escapes, so that a copy matches in any format."""
    return "".join(_ESCAPES.sub("", text).split()).translate(_UNSEEN)


class Sources:
    """What the user and the tools have said so far."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._unindexed: list[str] = []

    @cached_property
    def _runs(self) -> NDArray[np.bool_]:
        return np.zeros(1 << RUN_BITS, bool)

    def add(self, messages: Iterable[BaseMessage]) -> None:
        self._unindexed += (body(m) for m in messages if m.type in ("human", "tool"))

    def copied_by(self, reply: BaseMessage) -> set[str]:
        """The lines and identifiers of a reply's arguments that came from here, squashed."""
        texts = arguments(reply)
        pieces = {p for text in texts for p in (*text.splitlines(), *IDENTIFIER.findall(text))}
        long = {piece for piece in map(squashed, pieces) if len(piece) >= SHORTEST_COPY}
        while long and self._unindexed:
            self._texts.append(text := squashed(self._unindexed.pop(0)))
            self._runs[_runs(text)] = True
        # Most new text has a run of 8 bytes that no source has, and so needs no search of them all.
        likely = (piece for piece in long if self._runs[_runs(piece)].all())
        return {piece for piece in likely if any(piece in text for text in reversed(self._texts))}


def _runs(text: str) -> NDArray[np.uint64]:
    """A hash of each run of 8 bytes in the text."""
    data = text.encode(errors="replace")
    runs: NDArray[np.uint64] = np.ndarray(max(0, len(data) - 7), np.uint64, data, strides=[1])
    return runs * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - RUN_BITS)


class Head(NamedTuple):
    """What comes before a prompt's messages, such as its tools."""

    identity: Hashable
    tokens: int


class Meter:
    """Follows one conversation's prompts, as a provider's cache does."""

    def __init__(self, size: Callable[[BaseMessage], int]) -> None:
        self._size = size
        self._head: Head | None = None
        self._prompt: list[BaseMessage] = []
        self._keys: list[Hashable] = []
        self._totals = [0]
        """The tokens in each prefix of the last prompt's messages."""

    def send(self, head: Head, prompt: list[BaseMessage]) -> Tokens:
        """The prompt's tokens. Its start is cached if it repeats the last one's, and is long."""
        # Most prompts only add to the last, which one comparison of the lists shows.
        same = len(self._prompt) if prompt[: len(self._prompt)] == self._prompt else 0
        new = prompt[same:]
        keys: list[Hashable] = list(zip((m.type for m in new), content_hashes(new), strict=True))
        alike = sum(takewhile(bool, map(eq, keys, self._keys[same:])))
        self._keys[same:] = keys
        del self._totals[same + alike + 1 :]
        cached = head.tokens + self._totals[-1] if head == self._head else 0
        for message in new[alike:]:
            self._totals.append(self._totals[-1] + self._size(message))
        self._head, self._prompt, total = head, prompt, head.tokens + self._totals[-1]
        cached = cached if cached >= LEAST_CACHED else 0
        return Tokens(total, cached, total - cached)


_squashed = Recent[int, str](SQUASHED, lambda text: len(text) + 100)


def is_blind(prompt: Sequence[BaseMessage], copied: Iterable[str]) -> bool:
    """Whether the prompt lacks any of the pieces that its reply copies."""
    missing = list(copied)
    for message in reversed(prompt):
        if not missing:
            break
        if (text := _squashed.get(key := content_hashes([message])[0])) is None:
            _squashed.put(key, text := squashed(readable(message)))
        missing = [piece for piece in missing if piece not in text]
    return bool(missing)


def words_kept(prompt: Sequence[BaseMessage], history: Sequence[BaseMessage]) -> tuple[int, int]:
    """Of the characters that the user has written, how many are in whole lines in the prompt."""
    said = {line.strip() for m in filter(is_request, history) for line in m.text.splitlines()}
    shown = "\n".join(message.text for message in prompt if message.type == "human")
    lines = set(map(str.strip, shown.splitlines()))
    return sum(len(line) for line in said if line in lines or line in shown), sum(map(len, said))
