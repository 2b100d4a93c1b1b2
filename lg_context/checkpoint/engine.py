"""Reading and writing checkpoints, in plain blocking code and one transaction each."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    Checkpoint,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from lg_context.checkpoint.backends.base import Address, Database, Transaction
from lg_context.checkpoint.codec import decoder, deltas
from lg_context.checkpoint.codec.references import ReferenceSerde
from lg_context.checkpoint.erasure import followup, screening
from lg_context.checkpoint.erasure.followup import Followup, IncompleteErasureError
from lg_context.checkpoint.erasure.runs import Run, Runs
from lg_context.checkpoint.history import migration, retention
from lg_context.checkpoint.put import Put, is_bookkeeping
from lg_context.checkpoint.thread import Options, Thread
from lg_context.checkpoint.thread_cache import ThreadCache
from lg_context.provenance import PLAN
from lg_context.recent import Recent
from lg_context.upstream.beta import refuse_unknown
from lg_context.upstream.channels import COMMAND_TASK, TRIGGERS
from lg_context.upstream.config import START_PATH, runtime_of

LOCKS = 256
"""Conversation threads share this many locks by hash. That bounds memory, and clashes are rare."""


class Engine:
    def __init__(
        self,
        database: Database,
        saver: BaseCheckpointSaver[Any],
        options: Options,
        cache_bytes: int,
    ) -> None:
        self.database, self.saver, self.options = database, saver, options
        self.cache_bytes, self.cached_with = cache_bytes, saver.serde
        self.caches = Recent[str, ThreadCache](cache_bytes, ThreadCache.trim)
        self.followup, self.runs = Followup(database), Runs()
        self.locks = [threading.Lock() for _ in range(LOCKS)]

    @property
    def serde(self) -> SerializerProtocol:
        """The saver's serializer, which an application may replace at any time."""
        if (serde := self.saver.serde) is not self.cached_with:
            self.caches, self.cached_with = Recent(self.cache_bytes, ThreadCache.trim), serde
        return serde

    def prepare(self) -> None:
        if not self.database.is_ready:
            self.database.setup(asked=False)
        if not self.database.is_read_only:
            self.followup.catch_up()

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Transaction]:
        self.prepare()
        with self.database.transaction(write=write) as tx:
            tx.saver.serde = ReferenceSerde(self.serde)
            yield tx

    @contextmanager
    def open(
        self, thread_id: str, *, write: bool = False, flush: bool = True, in_passing: bool = False
    ) -> Iterator[Thread]:
        """A thread that is opened `in_passing`, as one of many, takes no room among the caches."""
        self.prepare()
        serde = self.serde
        with self.locks[hash(thread_id) % len(self.locks)]:
            cache = self.caches.take(thread_id)  # If the transaction fails, it is not put back.
            with self.database.transaction(write=write, flush=flush) as tx:
                thread = Thread(tx, thread_id, serde, self.options, cache)
                erased_elsewhere = cache is not None and (
                    not thread.stored or cache.erasures != thread.row.erasures
                )
                yield thread
                if write:
                    thread.save()
                    self.followup.last_write = time.monotonic()
                    if thread.erased is not None:
                        thread.tasks = followup.schedule(thread)
            if not thread.deleted and (write or thread.stored) and (cache or not in_passing):
                thread.cache.erasures = thread.row.erasures
                thread.cache.last_write = next(reversed(thread.row.writers.items()), ("", 0))
                self.caches.put(thread_id, thread.cache)
        if erased_elsewhere or thread.erased is not None:
            followup.tell_listeners(thread_id)

    @contextmanager
    def converted(self, thread: Thread, *, by_run: bool = False) -> Iterator[None]:
        """Convert the thread to our format for this block.

        A stock thread stays converted only if `by_run`. After a purge it is converted back, since
        the application may still read it with a stock saver.
        """
        was_ours = thread.row.converted
        if not (was_ours if by_run else thread.is_converted()):
            if by_run and not self.options.stock_format and not thread.tx.exists(thread.id):
                thread.row.set_converted(True)
            else:
                migration.convert(thread)
        yield
        if self.options.stock_format or not (by_run or was_ours):
            migration.export(thread)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        at = Address.of(config)
        with self.open(at.thread_id) as thread:
            saved = thread.get(at.ns, at.id)
            self.runs.note_read(config, thread, saved)
            return saved and decoder.read(thread, saved, for_run=runtime_of(config) is not None)

    def find(
        self, config: Any, filter: Any = None, before: Any = None, limit: int | None = None
    ) -> list[Address]:
        if config:
            given = config["configurable"]
            config = {"configurable": {**given, "thread_id": str(given["thread_id"])}}
        with self.transaction() as tx:
            return tx.find(config, filter, before, limit)

    def delta_history(self, config: RunnableConfig, channels: Sequence[str]) -> dict[str, Any]:
        at = Address.of(config)
        with self.open(at.thread_id) as thread:
            return deltas.history(thread, at, channels, self.runs.of(config))

    def threads(self) -> dict[str, int]:
        with self.transaction() as tx:
            return tx.threads()

    @contextmanager
    def putting(self, at: Address, run: Run | None, *, is_minor: bool) -> Iterator[Put | None]:
        """Open a write transaction for a run, and finish any erasure after it commits.

        A run whose thread was deleted meanwhile gets None, and stores nothing more.

        A step that `is_minor` only applies the input or edits the plan, and is safe to repeat. So
        its commit does not wait for the disk, and is flushed by the next commit that does.
        """
        with self.open(thread_id := at.thread_id, write=True, flush=not is_minor) as thread:
            thread.deleted = run is not None and run.outlived(thread)
            yield None if thread.deleted else Put(thread, run)
        if thread.erased is not None:
            self.followup.erase_from_caches(thread.tasks, thread.erased)
            try:
                self.followup.clean_files(followup.PATIENCE_IN_A_RUN)
            except IncompleteErasureError as error:
                followup.logger.warning("Thread %r: %s", thread_id, error)

    def put(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: Any, versions: Any
    ) -> RunnableConfig:
        under, options = Address.of(config), self.options
        config = {**config, "configurable": config["configurable"] | under.config["configurable"]}
        run, updated = self.runs.of(config), checkpoint.get("updated_channels") or ()
        is_minor = bool(run and not under.ns and run.note_step(metadata, is_bookkeeping(updated)))
        # A run's last checkpoint triggers no node, and must reach the disk before the run returns.
        is_minor &= any(name.startswith(TRIGGERS) for name in updated)
        if options.screen:
            config, metadata = under.config, screening.of_metadata(options.screen, config, metadata)
        with self.putting(under, run, is_minor=is_minor) as put:
            if put:
                self._put(put, config, checkpoint, metadata, versions)
        return under._replace(id=checkpoint["id"]).config

    def _put(
        self, put: Put, config: RunnableConfig, checkpoint: Checkpoint, metadata: Any, versions: Any
    ) -> None:
        thread, under, keep_last = put.thread, Address.of(config), self.options.keep_last
        if self.stays_stock(thread):
            values = checkpoint["channel_values"].items()
            stock: Any = {
                **checkpoint,
                "channel_values": dict(screening.for_stock(thread, put.run, values)),
            }
            guard = put.guard(checkpoint["id"], under.id)
            if not migration.put_may_erase(thread, guard, under, stock, metadata):
                for value in checkpoint["channel_values"].values():
                    refuse_unknown(value)
                thread.tx.put(config, stock, metadata, versions)
                return
        if thread.row.converted:
            thread.manifest(under.ns, under.id)
        with self.converted(thread, by_run=True):
            put.put(config, checkpoint, metadata)
            # A fork prunes nothing, since `purge --server` makes one just to delete it.
            if keep_last and not under.ns and metadata.get("source") != "fork":
                retention.prune(thread, keep_last, thorough=False)

    def put_writes(self, config: RunnableConfig, writes: Any, task_id: str, task_path: str) -> None:
        at = Address.of(config)
        # A node that writes the plan is ours and safe to repeat, and its step's checkpoint follows.
        is_minor = task_path == START_PATH or any(name == PLAN for name, _ in writes)
        with self.putting(at, self.runs.of(config), is_minor=is_minor) as put:
            if put is None:
                return
            thread, null = put.thread, task_id == COMMAND_TASK
            if put.run:
                put.run.tasks.add(task_id)
            if self.stays_stock(thread) and not migration.writes_may_erase(
                thread, put.guard(at.id), writes, null
            ):
                stock = screening.for_stock(thread, put.run, writes)
                thread.tx.saver.put_writes(at.config, stock, task_id, task_path)
            else:
                with self.converted(thread, by_run=True):
                    put.put_writes(at, writes, task_id, task_path)

    def stays_stock(self, thread: Thread) -> bool:
        return self.options.stock_format and not thread.row.converted

    def link(self, thread_id: str, address: str) -> None:
        with self.open(thread_id, write=True) as thread:
            thread.row.add_cache(address)
