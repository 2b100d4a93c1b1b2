"""An in-memory index of the texts searched so far, so that each is split and embedded once."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import TYPE_CHECKING, NamedTuple, Protocol

from langchain_core.embeddings import Embeddings

from lg_context import provenance
from lg_context.flow import Flow, call, within
from lg_context.recent import Recent
from lg_context.search.passages import OVERHEAD, Passage, passages

if TYPE_CHECKING:
    from lg_context.search.scores import Corpus, Found

MEMORY, KEYWORD_MEMORY = 256 * 2**20, 32 * 2**20
"""An index's size limit in bytes, with and without vectors. Vectors are costly to make again."""
BATCH = 32  # Hugging Face's embedding server takes no more texts in a call by default.
EMBEDDED_OF_A_TEXT, EMBEDDED_IN_A_SEARCH = 32, 2048
"""The most passages to embed per text and per search, which bounds a turn's wait. Keywords still
find the rest. Later searches make up for the second limit, but not for the first."""
SAVED_AT_ONCE = 4 * BATCH
QUERY = 2000
"""The most characters read of a query: its start and its end, where the question usually is."""
TOOLS = ("tools",)
"""The scope under which tools are indexed. It is a tuple, so that it equals no thread's id."""


class Archive(Protocol):
    """Where a thread's vectors outlast the process, each under a digest of its passage."""

    def load(self) -> Flow[dict[bytes, bytes]]: ...

    def save(self, vectors: dict[bytes, bytes], owners: set[int]) -> Flow[None]:
        """`owners` are the positions of the texts that the passages come from."""


class Texts(NamedTuple):
    """The texts to search. `keys` are their hashes, and `read(i)` fetches the text at `i`."""

    scope: Hashable
    """The group that the texts are indexed and dropped with: a thread's id, or `TOOLS`."""
    keys: list[int]
    read: Callable[[int], str]
    archive: Archive | None = None

    def pieces(self, placed: Sequence[tuple[Passage, int]]) -> list[str]:
        """The text of each passage, given with the position of its owner."""
        whole = {owner: self.read(owner) for owner in {owner for _, owner in placed}}
        return [whole[owner][passage.start : passage.end] for passage, owner in placed]


@dataclass(slots=True)
class Scope:
    texts: dict[int, list[Passage]] = field(default_factory=dict)
    """The passages of each text and query, by its key. Other branches of a thread share them."""
    corpus: "Corpus | None" = None
    """The texts that were searched last, which the next search usually only extends."""
    memory: int = OVERHEAD  # In bytes.
    unsaved: int = 0
    """How many passages were embedded since vectors were last put in the archive."""

    def passages(self, key: int, read: Callable[[], list[Passage]]) -> list[Passage]:
        if (known := self.texts.get(key)) is None:
            known = self.texts[key] = read()
            self.memory += sum(passage.memory for passage in known)
        return known


class Index:
    """The hashes, offsets and vectors of searched texts. It never holds the text itself.

    Texts are keyed by content and each search lists its own, so an edit, a fork or a message id
    that another thread also uses cannot cause a wrong result.
    """

    def __init__(self, embeddings: Embeddings | None) -> None:
        self.embeddings = embeddings
        self.limit = KEYWORD_MEMORY if embeddings is None else MEMORY
        self.threads = Recent[Hashable, Scope](self.limit, lambda scope: scope.memory)
        self.tools = Scope()
        provenance.listeners.add(self)

    def thread_erased(self, thread_id: str) -> None:
        self.threads.take(str(thread_id))

    def search(
        self, texts: Texts, queries: Sequence[str], thread: Hashable, timeout: float
    ) -> "Flow[Found]":
        """Score the texts against each query. This flow also blocks between its I/O requests."""
        from lg_context.search.scores import EMPTY, Found, Match

        self.threads.put(thread, own := self.threads.get(thread) or Scope())
        scope = self.tools if texts.scope == TOOLS else own
        scope.corpus = corpus = (scope.corpus or EMPTY).of(
            texts.keys, lambda at: scope.passages(texts.keys[at], lambda: passages(texts.read(at)))
        )
        asked = {
            query: own.passages(hash(("query", query)), lambda: [Passage.of(query)])[0]  # noqa: B023
            for query in map(_ends, queries)
        }
        error = None
        try:
            if self.embeddings is not None and corpus.passages:
                yield from self._embed(own, scope, corpus, texts, asked, timeout)
        except Exception as caught:
            error = caught.with_traceback(None)
        if scope.memory > self.limit and len(scope.texts) > 2 * len(texts.keys):
            # Over half of the texts are not in this search, such as old edits, so drop those.
            scope.texts = {key: scope.texts[key] for key in texts.keys if key in scope.texts}
            scope.memory = sum(passage.memory for passage in corpus.passages)
        if self.threads.get(thread) is own:  # The thread may have been erased during the search.
            self.threads.put(thread, own)
        return Found(corpus, [Match(corpus, asked[_ends(query)]) for query in queries], error)

    def _embed(
        self,
        own: Scope,
        scope: Scope,
        corpus: "Corpus",
        texts: Texts,
        asked: dict[str, Passage],
        timeout: float,
    ) -> Flow[None]:
        for query, passage in asked.items():
            if query.strip() and not passage.vector:
                vector = yield within(timeout, call(self.embeddings, "embed_query", query))
                _attach(own, [passage], [vector])
        width = max(len(passage.vector) for passage in asked.values())
        waiting = corpus.unembedded(width, EMBEDDED_OF_A_TEXT)
        # Fewer than a batch are as quick to make again as to load, and are not worth a write.
        if texts.archive and len(waiting) >= BATCH:
            _restore(scope, texts, waiting, (yield from texts.archive.load()))
            waiting = corpus.unembedded(width, EMBEDDED_OF_A_TEXT)
        del waiting[EMBEDDED_IN_A_SEARCH:]
        for at in range(0, len(waiting), BATCH):
            pieces = texts.pieces(batch := waiting[at : at + BATCH])
            vectors = yield within(timeout, call(self.embeddings, "embed_documents", pieces))
            _attach(scope, [passage for passage, _ in batch], vectors)
            scope.unsaved += len(batch)
        if texts.archive and scope.unsaved >= BATCH:
            scope.unsaved = 0
            yield from _save(texts.archive, texts, corpus)


def _digest(piece: str) -> bytes:
    return blake2b(piece.encode(errors="replace"), digest_size=12).digest()


def _restore(
    scope: Scope, texts: Texts, waiting: list[tuple[Passage, int]], saved: dict[bytes, bytes]
) -> None:
    from lg_context.vectors import unpack

    vectors = map(saved.get, map(_digest, texts.pieces(waiting))) if saved else ()
    for (passage, _), vector in zip(waiting, vectors, strict=False):
        if vector:
            _attach(scope, [passage], unpack([vector]))
            passage.is_saved = True


def _save(archive: Archive, texts: Texts, corpus: "Corpus") -> Flow[None]:
    """Save in small batches, since erasing a message costs the vectors of its whole batch."""
    from lg_context.vectors import halved

    placed = zip(corpus.passages, corpus.owners.tolist(), strict=True)
    new = [(passage, owner) for passage, owner in placed if passage.vector and not passage.is_saved]
    for at in range(0, len(new), SAVED_AT_ONCE):
        batch = new[at : at + SAVED_AT_ONCE]
        keys, vectors = map(_digest, texts.pieces(batch)), (halved(p.vector) for p, _ in batch)
        yield from archive.save(
            dict(zip(keys, vectors, strict=True)), {owner for _, owner in batch}
        )
        for passage, _ in batch:
            passage.is_saved = True


def _ends(query: str) -> str:
    return query if len(query) <= QUERY else f"{query[: QUERY // 2]}\n{query[-QUERY // 2 :]}"


def _attach(scope: Scope, waiting: list[Passage], vectors: object) -> None:
    from lg_context.vectors import unit

    if (matrix := unit(vectors)).ndim != 2 or len(matrix) != len(waiting):
        raise ValueError("The embeddings did not return one vector for each text.")
    for passage, vector in zip(waiting, matrix, strict=True):
        scope.memory += vector.nbytes - len(passage.vector)
        passage.vector = vector.tobytes()


# Some servers build a new graph for each request, so an index must outlive its nodes.
_indexes = Recent[int, Index](4)


def index_for(embeddings: Embeddings | None) -> Index:
    """The index that all nodes and tools with these embeddings share."""
    if embeddings is not None and not isinstance(embeddings, Embeddings):
        raise TypeError(
            "embeddings must be a LangChain Embeddings, such as LocalEmbeddings(), or None, "
            f"not {type(embeddings).__name__}."
        )
    _indexes.put(id(embeddings), index := _indexes.get(id(embeddings)) or Index(embeddings))
    return index
