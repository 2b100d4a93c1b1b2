"""The values that the cache's parts hand to each other."""

import json
import struct
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage
from pydantic_core import to_jsonable_python

from lg_context.messages.matching import Matcher
from lg_context.values import strings

_HEADER = struct.Struct("<II")


class Key(NamedTuple):
    """The digests that identify a prompt, together with its model, tools and user."""

    exact: bytes
    context: bytes
    """The digest of everything but the question's text."""
    user: bytes


class Origin(NamedTuple):
    """The thread and messages that an entry is made from, and when they were read."""

    thread_id: str | None
    message_ids: list[str]
    time: float


class Place(NamedTuple):
    """What the semantic layer files and finds an entry by. `vector` embeds the question."""

    space: bytes
    """The digest of the embedding model."""
    shelf: bytes
    """The digest of `space` and the context. A lookup searches only its own shelf."""
    vector: bytes


class Hit(NamedTuple):
    layer: str
    entry: "Entry"


@dataclass
class Entry:
    """A stored question and reply.

    `body` holds the byte lengths of one vector and of the JSON, then the question's and the
    answer's vectors as 16-bit floats, then the JSON. A database may pad it.
    """

    id: int
    body: bytes

    @staticmethod
    def pack(question: str, reply: dict[str, Any], vectors: bytes = b"") -> bytes:
        fields = {"question": question, "reply": reply}
        text = json.dumps(fields, ensure_ascii=False, default=to_jsonable_python)
        data = text.encode(errors="surrogatepass")
        return _HEADER.pack(len(vectors) // 2, len(data)) + vectors + data

    def vector(self, which: int) -> bytes:
        """The question's vector if `which` is 0, and the answer's if it is 1."""
        size, _ = _HEADER.unpack_from(self.body)
        start = _HEADER.size + which * size
        return self.body[start : start + size]

    @cached_property
    def fields(self) -> dict[str, Any]:
        size, length = _HEADER.unpack_from(self.body)
        start = _HEADER.size + 2 * size
        return json.loads(self.body[start : start + length])  # type: ignore[no-any-return]

    @property
    def question(self) -> str:
        return self.fields["question"]  # type: ignore[no-any-return]

    @cached_property
    def answer(self) -> str:
        content = self.fields["reply"]["content"]
        return content if isinstance(content, str) else str(AIMessage(content).text)

    def holds(self, matcher: Matcher) -> bool:
        """Whether the entry has a match, even inside a word: erasing only costs a miss."""
        found = map(matcher.find, [self.answer, *strings(self.fields, keys=False)])
        return any(each.spans or each.inside or each.rewritten is not None for each in found)


@dataclass(frozen=True)
class CacheEntry:
    """A stored question with its answer, as `ResponseCache.entries` lists them."""

    id: int
    question: str
    answer: str
    hits: int
    created: datetime


@dataclass(frozen=True)
class CacheStats:
    """Counts over the life of the database, from all processes."""

    entries: int
    exact_hits: int
    semantic_hits: int
    verified_hits: int
    """Hits that a verifier allowed. Only an older cache has any, as no hit now waits for one."""
    misses: int
    audits: int = 0
    """Would-be semantic hits that were sent to the model all the same. They count as misses."""
    audits_wrong: int = 0

    @property
    def measured_error(self) -> float | None:
        """The share of audits in which the stored answer differed from the model's."""
        return self.audits_wrong / self.audits if self.audits else None

    @property
    def hits(self) -> int:
        return self.exact_hits + self.semantic_hits + self.verified_hits

    @property
    def hit_rate(self) -> float:
        return self._share(self.hits)

    @property
    def hit_rates(self) -> dict[str, float]:
        """The share of all lookups that each layer answered."""
        return {
            "exact": self._share(self.exact_hits),
            "semantic": self._share(self.semantic_hits),
            "verified": self._share(self.verified_hits),
        }

    def _share(self, count: int) -> float:
        return count / max(self.hits + self.misses, 1)
