"""Keeping recall's vectors with their thread, so that no restart or other worker makes them again.

They are saved in batches, in a checkpoint namespace of their own. Each batch is a derived record,
so it is erased with any message that it was made from.
"""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any, NamedTuple

from langchain_core.embeddings import Embeddings
from langchain_core.runnables import RunnableConfig

from lg_context.embeddings import identity
from lg_context.flow import Flow, Request
from lg_context.nodes import subgraphs
from lg_context.provenance import VECTORS, derive
from lg_context.upstream.config import checkpointer_of

CHANNEL = "vectors"


class SavedVectors(NamedTuple):
    """It is an `index.Archive`."""

    saver: Any
    namespace: str
    config: RunnableConfig
    ids: list[str | None]
    """The id of the message behind each of the texts that are searched."""

    @classmethod
    def of(
        cls, embeddings: Embeddings | None, config: RunnableConfig, ids: list[str | None]
    ) -> "SavedVectors | None":
        """Vectors are saved only where erasure reaches them, and if their model has a name."""
        saver = checkpointer_of(config) if embeddings else None
        if not (embeddings and hasattr(saver, "purge") and (name := identity(embeddings))):
            return None
        model = blake2b(repr(name).encode(), digest_size=8).hexdigest()
        return cls(saver, VECTORS + model, config, ids)

    def load(self) -> Flow[dict[bytes, bytes]]:
        async def listed() -> list[Any]:
            return [saved async for saved in self.saver.alist(at)]

        at = {"configurable": subgraphs.thread(self.config, [self.namespace])}
        return dict(_entries((yield Request(lambda: list(self.saver.list(at)), listed))))

    def save(self, vectors: dict[bytes, bytes], owners: set[int]) -> Flow[None]:
        sources = (str(self.ids[owner]) for owner in sorted(owners))
        record = derive("", sources, keys=list(vectors), vectors=list(vectors.values()))
        yield from subgraphs.put(self.saver, self.namespace, {CHANNEL: record}, self.config)


def _entries(checkpoints: list[Any]) -> Iterator[tuple[bytes, bytes]]:
    for saved in checkpoints:
        record = saved.checkpoint["channel_values"][CHANNEL]
        yield from zip(record.get("keys", ()), record.get("vectors", ()), strict=True)
