"""Reading and writing checkpoints, as plain blocking code: a transaction each, and its cleanup."""

import copy
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple, DeltaChannelHistory
from langgraph.checkpoint.serde.base import SerializerProtocol

from lg_context.checkpoint.backends.base import Address, Database, Transaction
from lg_context.checkpoint.codec import reader
from lg_context.checkpoint.codec.references import NULL_TASK_ID, Gate
from lg_context.checkpoint.codec.writer import refuse_transcript
from lg_context.checkpoint.erasure import cleanup
from lg_context.checkpoint.erasure.cleanup import Cleanup, IncompleteErasureError
from lg_context.checkpoint.history import migration, retention
from lg_context.checkpoint.items import Caches, remember
from lg_context.checkpoint.recording import Options, Recorder
from lg_context.checkpoint.thread import Thread


class Store:
    def __init__(
        self, database: Database, serde: SerializerProtocol, options: Options, cache_bytes: int
    ) -> None:
        self.database, self.serde, self.options = database, serde, options
        self.caches = Caches(cache_bytes)
        self.cleanup = Cleanup(database)
        self.locks = [threading.Lock() for _ in range(256)]
        self.ready = threading.Event()
        self.purged: dict[str, set[str]] = {}
        """Texts that a run in flight may write again. They are let go once it has moved on."""

    def with_serde(self, serde: SerializerProtocol) -> Self:
        twin = copy.copy(self)
        twin.serde, twin.caches = serde, Caches(self.caches.limit)
        return twin

    # Transactions

    def setup(self) -> None:
        if not self.ready.is_set():
            self.database.setup()
            self.ready.set()
        self.cleanup.catch_up()

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Transaction]:
        self.setup()
        with self.database.transaction(write=write) as tx:
            tx.saver.serde = Gate(self.serde)
            yield tx

    @contextmanager
    def open(self, thread_id: str, *, write: bool = False) -> Iterator[Thread]:
        self.setup()
        with self.locks[hash(thread_id) % len(self.locks)]:
            cache = self.caches.take(thread_id)  # If the transaction fails, it is not put back.
            with self.database.transaction(write=write) as tx:
                thread = Thread(tx, thread_id, self.serde, cache)
                erased_elsewhere = cache is not None and (
                    not thread.stored or cache.erasures != thread.state.erasures
                )
                yield thread
                if write:
                    thread.save()
                    if thread.erased is not None:
                        thread.tasks = cleanup.schedule(thread)
            if not thread.deleted and (write or thread.stored):
                thread.cache.erasures = thread.state.erasures
                self.caches.give(thread_id, thread.cache)
        if erased_elsewhere or thread.erased is not None:
            cleanup.tell_listeners(thread_id)

    @contextmanager
    def converted(self, thread: Thread, *, by_run: bool = False) -> Iterator[None]:
        """Have the thread in our format for this block.

        Only a run converts it for good: the application behind a purge may still be a stock one.
        """
        was_ours = thread.state.converted
        if not (was_ours if by_run else thread.is_converted()):
            if by_run and not self.options.stock_format and not thread.tx.exists(thread.id):
                thread.state.converted = True
            else:
                migration.convert(thread, self.options)
        yield
        if self.options.stock_format or not (by_run or was_ours):
            migration.export(thread)

    # Reading

    def get_tuple(self, at: Address) -> CheckpointTuple | None:
        with self.open(at.thread_id) as thread:
            saved = thread.get(at.ns, at.id)
            return saved and reader.read(thread, saved)

    def find(self, config: Any, filter: Any, before: Any, limit: int | None) -> list[Address]:
        if config:
            given = config["configurable"]
            config = {"configurable": {**given, "thread_id": str(given["thread_id"])}}
        with self.transaction() as tx:
            return tx.find(config, filter, before, limit)

    def delta_history(self, at: Address, channels: Sequence[str]) -> dict[str, DeltaChannelHistory]:
        with self.open(at.thread_id) as thread:
            return reader.delta_history(thread, at, channels)

    def threads(self) -> dict[str, int]:
        with self.transaction() as tx:
            return tx.threads()

    # Writing

    @contextmanager
    def recording(self, thread_id: str) -> Iterator[Recorder]:
        with self.open(thread_id, write=True) as thread:
            texts = self.purged.pop(thread_id, set())
            try:
                yield Recorder(thread, self.options, texts)
            finally:
                if texts and thread.state.purged_at:
                    remember(self.purged, thread_id, texts, 1000)
        if thread.erased is not None:
            self.cleanup.holders(thread.tasks, thread.erased)
            try:
                self.cleanup.files(cleanup.PATIENCE_IN_A_RUN)
            except IncompleteErasureError as error:
                cleanup.logger.warning("Thread %r: %s", thread_id, error)

    def put(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: Any, versions: Any
    ) -> RunnableConfig:
        under, options = Address.of(config), self.options
        config = {**config, "configurable": config["configurable"] | under.config["configurable"]}
        with self.recording(under.thread_id) as recorder:
            thread = recorder.thread
            if self.stays_stock(thread) and not migration.put_may_erase(
                thread, options, under, checkpoint, metadata
            ):
                for value in checkpoint["channel_values"].values():
                    refuse_transcript(value)
                thread.tx.put(config, checkpoint, metadata, versions)
            else:
                if thread.state.converted:
                    thread.manifest(under.ns, under.id)
                with self.converted(thread, by_run=True):
                    recorder.put(config, checkpoint, metadata)
                    # A fork may yet be dropped, as `purge --server` does, so it pushes nothing out.
                    if options.keep_last and not under.ns and metadata.get("source") != "fork":
                        retention.prune(thread, options.keep_last, thorough=False)
        return under._replace(id=checkpoint["id"]).config

    def put_writes(self, at: Address, writes: Any, task_id: str, task_path: str) -> None:
        with self.recording(at.thread_id) as recorder:
            thread, null = recorder.thread, task_id == NULL_TASK_ID
            if self.stays_stock(thread) and not migration.writes_may_erase(
                thread, self.options, at, writes, null
            ):
                thread.tx.saver.put_writes(at.config, writes, task_id, task_path)
            else:
                with self.converted(thread, by_run=True):
                    recorder.put_writes(at, writes, task_id, task_path)

    def stays_stock(self, thread: Thread) -> bool:
        return self.options.stock_format and not thread.state.converted

    def link(self, thread_id: str, address: str) -> None:
        with self.open(thread_id, write=True) as thread:
            if address not in thread.state.holders:
                thread.state.holders.append(address)
