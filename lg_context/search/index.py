"""What is known of texts that have been searched, so that each is read and embedded once."""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import compress, count, repeat
from operator import is_
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple, cast
from weakref import WeakValueDictionary

from langchain_core.embeddings import Embeddings

from lg_context import provenance
from lg_context.flow import Flow, call, within
from lg_context.search.passages import OVERHEAD, Passage, passages

if TYPE_CHECKING:
    from lg_context.search.scores import Found

MEMORY = 256 * 2**20  # Bytes, past which the threads searched least recently are dropped.
KEYWORD_MEMORY = 16 * 2**20  # Without vectors, a dropped thread is cheap to index again.
BATCH = 64  # Passages in one call of the embeddings.
EMBEDDED_OF_A_TEXT = 32  # Passages. Keywords alone reach the rest of a long text.
EMBEDDED_IN_A_SEARCH = 2048  # The latest come first, and later searches catch up.
QUERY = 2000  # Characters read of a query: its head and its tail.


class Texts(NamedTuple):
    """The texts to search. One is read only if its key, a hash of its content, is new."""

    scope: Hashable
    """What is dropped from the index together: a thread's id, or a set of tools."""
    keys: Sequence[int]
    read: Callable[[int], str]


@dataclass(slots=True)
class _Shelf:
    texts: dict[int, list[Passage]] = field(default_factory=dict)
    added: int = OVERHEAD
    counted: int = 0
    """Bytes held, and how many of them the index's total includes."""


class Index:
    """It holds hashes, offsets and vectors, and never text.

    Texts are known by their content and each search names its own, so an edit, a fork or an id
    that another thread uses too cannot bring a wrong result.
    """

    def __init__(self, embeddings: Embeddings | None) -> None:
        self.embeddings = embeddings
        self.memory = 0
        self._shelves: OrderedDict[Hashable, _Shelf] = OrderedDict()
        self._lock = Lock()
        provenance.listeners.add(self)

    def thread_erased(self, thread_id: str) -> None:
        with self._lock:
            if shelf := self._shelves.pop(str(thread_id), None):
                self.memory -= shelf.counted

    def search(
        self, texts: Texts, queries: Sequence[str], thread: Hashable, timeout: float
    ) -> "Flow[Found]":
        """Match `thread`'s queries against the texts. The code between its requests blocks."""
        from lg_context.search.scores import Found, Match

        shelf, own = self._shelf(texts.scope), self._shelf(thread)
        known = list(map(shelf.texts.get, texts.keys))
        for position in compress(count(), map(is_, known, repeat(None))):
            key = texts.keys[position]
            if (same := shelf.texts.get(key)) is None:
                same = _put(shelf, key, passages(texts.read(position)))
            known[position] = same
        found = Found(cast("list[list[Passage]]", known))
        queries = [
            q if len(q) <= QUERY else f"{q[: QUERY // 2]}\n{q[-QUERY // 2 :]}" for q in queries
        ]
        keys = [hash(("query", query)) for query in queries]
        asked = [
            (own.texts.get(key) or _put(own, key, [Passage.of(query)]))[0]
            for key, query in zip(keys, queries, strict=True)
        ]
        try:
            if self.embeddings is not None and found.passages:
                for passage, query in zip(asked, queries, strict=True):
                    yield from self._embed_query(own, passage, query, timeout)
                width = max(len(passage.vector) for passage in asked)
                waiting = found.unembedded(width, EMBEDDED_OF_A_TEXT)[:EMBEDDED_IN_A_SEARCH]
                yield from self._embed(shelf, texts, waiting, timeout)
        except Exception as error:
            found.error = error
        finally:
            self._settle(texts.scope, shelf, texts.keys)
            self._settle(thread, own, None)
        found.matches = [Match(found.passages, passage) for passage in asked]
        return found

    def _embed_query(
        self, shelf: _Shelf, passage: Passage, text: str, timeout: float
    ) -> Flow[None]:
        if text.strip() and not passage.vector:
            vector = yield within(timeout, call(self.embeddings, "embed_query", text))
            _attach(shelf, [passage], [vector])

    def _embed(
        self, shelf: _Shelf, texts: Texts, waiting: list[tuple[Passage, int]], timeout: float
    ) -> Flow[None]:
        for at in range(0, len(waiting), BATCH):
            batch = waiting[at : at + BATCH]
            whole = {owner: texts.read(owner) for owner in {owner for _, owner in batch}}
            pieces = [whole[owner][passage.start : passage.end] for passage, owner in batch]
            vectors = yield within(timeout, call(self.embeddings, "embed_documents", pieces))
            _attach(shelf, [passage for passage, _ in batch], vectors)

    def _shelf(self, scope: Hashable) -> _Shelf:
        with self._lock:
            shelf = self._shelves.setdefault(scope, _Shelf())
            self._shelves.move_to_end(scope)
            return shelf

    def _settle(self, scope: Hashable, shelf: _Shelf, live: Sequence[int] | None) -> None:
        """Count what the shelf has gained, and keep within the limit."""
        most = MEMORY if self.embeddings is not None else KEYWORD_MEMORY
        with self._lock:
            if self._shelves.get(scope) is not shelf:  # It was erased during the search.
                return
            if live and shelf.added > max(most, shelf.counted):  # Other branches and edits go.
                kept = {key: shelf.texts[key] for key in live if key in shelf.texts}
                shelf.added = sum(passage.memory for known in kept.values() for passage in known)
                shelf.texts = kept
            self.memory += shelf.added - shelf.counted
            shelf.counted = shelf.added
            self._shelves.move_to_end(scope)
            # The last two stay: a thread and its tools, which would be embedded on every turn.
            while self.memory > most and len(self._shelves) > 2:
                self.memory -= self._shelves.popitem(last=False)[1].counted


def _put(shelf: _Shelf, key: int, new: list[Passage]) -> list[Passage]:
    shelf.texts[key] = new
    shelf.added += sum(passage.memory for passage in new)
    return new


def _attach(shelf: _Shelf, waiting: list[Passage], vectors: object) -> None:
    from lg_context.search.scores import packed

    for passage, vector in zip(waiting, packed(vectors, len(waiting)), strict=True):
        shelf.added += len(vector) - len(passage.vector)
        passage.vector = vector


_indexes: WeakValueDictionary[int, Index] = WeakValueDictionary()
_recent: deque[Index] = deque(maxlen=2)  # Some servers build a new graph for each request.


def index_for(embeddings: Embeddings | None) -> Index:
    """The index that all nodes and tools with these embeddings share."""
    if embeddings is not None and not isinstance(embeddings, Embeddings):
        raise TypeError(
            "embeddings must be a LangChain Embeddings, such as LocalEmbeddings(), or None, "
            f"not {type(embeddings).__name__}."
        )
    if (index := _indexes.get(id(embeddings))) is None:
        index = _indexes[id(embeddings)] = Index(embeddings)
        _recent.append(index)
    return index
