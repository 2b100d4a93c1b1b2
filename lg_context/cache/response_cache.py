"""`ResponseCache`: its options, and a lookup by exact key and then by meaning."""

import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from langchain_core.embeddings import Embeddings
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from lg_context import provenance
from lg_context.cache.digests import digest
from lg_context.cache.entries import CacheEntry, CacheStats, Entry, Hit, Key, Origin, Place
from lg_context.cache.keys import Keys
from lg_context.cache.replies import stable_content, to_store
from lg_context.cache.store.base import Store
from lg_context.cache.store.sqlite import MEMORY, SqliteStore
from lg_context.cache.users import NO_USER, Scope, user_of
from lg_context.extras import require
from lg_context.flow import Flow, blocking
from lg_context.messages.targets import Targets
from lg_context.models import Model, load_model
from lg_context.storage.sql import POSTGRES_URLS

if TYPE_CHECKING:
    from lg_context.cache.semantic.layer import SemanticLayer, Trial

MAX_ENTRY_BYTES = 1_000_000  # No model writes this much text, so a larger entry must hold files.


class Miss(NamedTuple):
    """What a missed lookup passes on to `store`, for when the reply arrives. It holds no text."""

    key: Key
    time: float
    place: Place | None = None
    error: str | None = None
    """The kind of error that kept the semantic layer from answering."""
    trial: "Trial | None" = None


class ResponseCache:
    """Replies kept in SQLite or Postgres, for the `CacheLookup` and `CacheStore` nodes.

    Args:
        path: A SQLite file, `":memory:"` or a `postgresql://` URL. It is opened on first use.
        embeddings: Turns on the semantic layer, which answers reworded questions.
        shared: Whether any user's entry may answer any other user.
        scope: A function from a run's config to its user or tenant.
        ttl: How long an entry is served, in seconds or as a `timedelta`. `None` is for ever.
        max_entries: Past this many, the entries used least and longest ago are evicted.
        turns: Key on system messages and the last N turns only. 1 is the question alone.
        max_error: The share of semantic hits that may be wrong. The cache measures it on a sample.
        threshold: Serve the nearest question at this cosine or above, with no other check.
        verifier: A chat model that judges that sample and near misses, beside the turn.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        embeddings: Embeddings | None = None,
        shared: bool = False,
        *,
        scope: Scope | None = None,
        ttl: float | timedelta | None = timedelta(days=7),
        max_entries: int = 100_000,
        turns: int | None = None,
        max_error: float = 0.02,
        threshold: float | None = None,
        verifier: Model | None = None,
    ) -> None:
        path = os.fspath(path)
        ttl = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
        postgres = path.startswith(POSTGRES_URLS)
        _check(
            postgres or (path and "://" not in path), "path must be a file or a postgresql:// URL"
        )
        _check(isinstance(shared, bool), "shared must be True or False")
        _check(scope is None or callable(scope), "scope must be a function of the run's config")
        _check(not (shared and scope), "shared=True ignores users: leave out either it or scope")
        _check(ttl is None or ttl > 0, "ttl must be positive, or None for no expiry")
        _check(_is_count(max_entries), "max_entries must be a whole number from 1")
        _check(turns is None or _is_count(turns), "turns must be a whole number from 1")
        _check(threshold is None or 0 < threshold <= 1, "threshold must be above 0 and at most 1")
        _check(
            type(max_error) in (int, float) and 0 <= max_error < 1,
            "max_error must be a share, such as 0.01",
        )
        if embeddings is None:
            _check(threshold is None and verifier is None, "threshold and verifier need embeddings")
        else:
            _check(hasattr(embeddings, "embed_query"), "embeddings must be LangChain Embeddings")
        self._shared = shared
        self._scope = scope
        self.turns, self._keys = turns, Keys(turns)
        kind: Callable[[str, float | None, int], Store] = SqliteStore
        if postgres:
            kind = require("lg_context.cache.store.postgres", "postgres").PostgresStore
        self._store = kind(path, ttl, max_entries)
        self._semantic: SemanticLayer | None = None
        if embeddings is not None:
            from lg_context.cache.semantic import layer  # It imports numpy.

            judge = None if verifier is None else load_model(verifier)
            self._semantic = layer.SemanticLayer(
                self._store, embeddings, threshold, max_error, judge
            )
        provenance.open_holders[self.address] = self

    def stats(self) -> CacheStats:
        """Entries, hits and misses over the life of the database, from all processes."""
        return CacheStats(**self._store.counters())

    def entries(self, limit: int = 100) -> list[CacheEntry]:
        """The entries with the most hits, of all users."""
        return [
            CacheEntry(
                entry.id, entry.question, entry.answer, hits, datetime.fromtimestamp(at, UTC)
            )
            for entry, hits, at in self._store.most_used(limit)
        ]

    def invalidate(
        self, *, entry: int | None = None, text: str | None = None, user: Any = None
    ) -> int:
        """Erase and count the entries that match all the filters given: id, text and user."""
        if (entry is None and text is None and user is None) or text == "":
            raise ValueError("Give invalidate() an entry, a text or a user; clear() erases all.")
        sources = () if user is None else ("server", "caller", "scope")
        return self._store.invalidate(entry, [digest((by, str(user))) for by in sources], text)

    def clear(self) -> int:
        """Erase and count all entries."""
        return self._store.invalidate(None, (), None)

    def close(self) -> None:
        """Close the connections. Using the cache again opens them again."""
        self._store.close()
        if provenance.open_holders.get(self.address) is self:
            del provenance.open_holders[self.address]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # `address` and `erase` make the cache a `provenance.Holder`, so a checkpointer can erase it.

    @property
    def address(self) -> str:
        return f"cache:{self._store.location}"

    def erase(
        self,
        thread_id: str,
        *,
        message_ids: Collection[str] | None = None,
        text: Targets | None = None,
        dry_run: bool = False,
    ) -> int:
        """Erase and count the thread's entries: all, or those of these messages or this text."""
        self._keys.thread_erased(str(thread_id))
        count = self._store.erase(str(thread_id), message_ids, text, dry_run)
        if count and self._semantic:
            self._semantic.forget_scale()
        return count

    # The remaining methods are for the `CacheLookup` and `CacheStore` nodes.

    def user(self, config: RunnableConfig, state: Mapping[str, Any]) -> bytes:
        """The digest of the user whose entries this run may read and add to."""
        user = "everyone" if self._shared else user_of(config, state, self._scope)
        if user is None and self._semantic is not None:
            raise ValueError(NO_USER)
        return digest(user)

    def key(
        self, setup: bytes, user: bytes, prompt: Sequence[BaseMessage], thread_id: str | None
    ) -> Key:
        return self._keys.make(setup, user, prompt, thread_id)

    def is_asked_again(self, thread_id: str, message_id: str) -> bool:
        return self._store.is_asked_again(thread_id, message_id)

    def lookup(self, key: Key, question: BaseMessage, saved: Origin | None) -> Flow[Hit | Miss]:
        """A `saved` thread is served no reply that it has removed, though erasing it may lag."""
        provenance.open_holders[self.address] = self  # It may have been closed meanwhile.
        miss = Miss(key, time.time())
        hit: Hit | None = yield blocking(self._exact, key, saved)
        if hit is not None or self._semantic is None:
            return hit or miss
        try:
            text = stable_content(question)
            if place := (yield from self._semantic.place(key, text)):
                miss = miss._replace(place=place)
                hit, trial = yield blocking(self._semantic.match, place, text)
                miss = miss._replace(trial=trial)
                if hit and saved and (yield blocking(self._store.drop_if_undone, hit.entry, saved)):
                    hit = None
        except Exception as error:  # The reply can still be stored.
            miss = miss._replace(error=type(error).__name__)
        yield blocking(self._store.count, hit)
        return hit or miss

    def _exact(self, key: Key, saved: Origin | None) -> Hit | None:
        entry = self._store.find(key)
        is_good = entry and not (saved and self._store.drop_if_undone(entry, saved))
        hit = Hit("exact", entry) if entry and is_good else None
        if hit or self._semantic is None:
            self._store.count(hit)
        return hit

    def store(
        self,
        miss: Miss,
        question: BaseMessage,
        reply: BaseMessage,
        origin: Origin,
        config: RunnableConfig,
    ) -> Flow[dict[str, Any]]:
        """Store a turn. Return an event's fields: the `entry` id, or the `reason` for none."""
        place, vectors, figures = miss.place, b"", {}
        if place and self._semantic:
            try:
                vectors = yield from self._semantic.vectors(place, reply.text)
                if miss.trial and vectors:
                    turn = vectors, question.text, reply.text, config
                    yield blocking(self._semantic.learn, miss.trial, place, *turn)
            except Exception as error:  # The exact layer can still serve it.
                figures["error"] = type(error).__name__
        body = Entry.pack(question.text, to_store(reply), vectors)
        if len(body) > MAX_ENTRY_BYTES:
            return {"reason": "the turn is too large"}
        entry = yield blocking(
            self._store.insert, miss.key, body, origin, place if vectors else None
        )
        if entry is None:
            return {"reason": "it is stored already, or the thread had an erasure"}
        return {"entry": entry, **figures}


def _check(condition: object, rule: str) -> None:
    if not condition:
        raise ValueError(f"ResponseCache: {rule}.")


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and value >= 1


def open_holder(location: str) -> ResponseCache:
    """The cache at a location that a checkpointer recorded, for erasing from another process."""
    if not location.startswith((*POSTGRES_URLS, MEMORY)) and not os.path.exists(location):
        raise FileNotFoundError(
            f"There is no cache at {location}. If it was moved or is on another machine, "
            "erase the thread's entries there with ResponseCache(path).erase(thread_id)."
        )
    return ResponseCache(location)
