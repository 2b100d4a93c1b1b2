"""What is known of texts that have been searched, so that each is read and embedded once."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from langchain_core.embeddings import Embeddings

from lg_context import provenance
from lg_context.flow import Flow, call, within
from lg_context.recent import Recent
from lg_context.search.passages import OVERHEAD, Passage, passages

if TYPE_CHECKING:
    from lg_context.search.scores import Corpus, Found

MEMORY, KEYWORD_MEMORY = 256 * 2**20, 32 * 2**20
"""Bytes of index kept, with and without vectors. Vectors cost money or seconds to make again."""
BATCH = 64
"""Passages in one call of the embeddings, which is within every provider's limit."""
EMBEDDED_OF_A_TEXT, EMBEDDED_IN_A_SEARCH = 32, 2048
"""These bound a turn's wait. Keywords still reach the other passages, and later turns catch up."""
QUERY = 2000
"""Characters read of a long query, from its start and its end, where the question usually is."""
TOOLS = ("tools",)
"""The scope of all tools' descriptions. No thread's id is a tuple."""


class Texts(NamedTuple):
    """The texts to search. One is read only if its key, a hash of its content, is new."""

    scope: Hashable
    """What is dropped from the index together: a thread's id, or `TOOLS`."""
    keys: list[int]
    read: Callable[[int], str]


@dataclass(slots=True)
class Scope:
    texts: dict[int, list[Passage]] = field(default_factory=dict)
    """The passages of each text and query, by its key. Other branches of a thread share them."""
    corpus: "Corpus | None" = None
    """The texts that were searched last, which the next search usually only extends."""
    memory: int = OVERHEAD

    def passages(self, key: int, read: Callable[[], list[Passage]]) -> list[Passage]:
        if (known := self.texts.get(key)) is None:
            known = self.texts[key] = read()
            self.memory += sum(passage.memory for passage in known)
        return known


class Index:
    """It holds hashes, offsets and vectors, and never text.

    Texts are known by their content and each search names its own, so an edit, a fork or an id
    that another thread uses too cannot bring a wrong result.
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
        """Match `thread`'s queries against the texts. The code between its requests blocks."""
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
            # Most of it is from edits and other branches, which now go.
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
        waiting = corpus.unembedded(width, EMBEDDED_OF_A_TEXT)[:EMBEDDED_IN_A_SEARCH]
        for at in range(0, len(waiting), BATCH):
            batch = waiting[at : at + BATCH]
            whole = {owner: texts.read(owner) for owner in {owner for _, owner in batch}}
            pieces = [whole[owner][passage.start : passage.end] for passage, owner in batch]
            vectors = yield within(timeout, call(self.embeddings, "embed_documents", pieces))
            _attach(scope, [passage for passage, _ in batch], vectors)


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
