"""Reading and writing checkpoints, as plain blocking code: a transaction each, and its cleanup."""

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
from lg_context.checkpoint.codec import deltas, reader
from lg_context.checkpoint.codec.references import Gate
from lg_context.checkpoint.erasure import cleanup
from lg_context.checkpoint.erasure.cleanup import Cleanup, IncompleteErasureError
from lg_context.checkpoint.erasure.runs import Runs
from lg_context.checkpoint.history import migration, retention
from lg_context.checkpoint.items import Caches
from lg_context.checkpoint.options import Options
from lg_context.checkpoint.recording import Recorder
from lg_context.checkpoint.thread import Thread
from lg_context.upstream.beta import refuse_unknown
from lg_context.upstream.channels import COMMAND_TASK
from lg_context.upstream.config import runtime_of


class Store:
    def __init__(
        self,
        database: Database,
        saver: BaseCheckpointSaver[Any],
        options: Options,
        cache_bytes: int,
    ) -> None:
        self.database, self.saver, self.options = database, saver, options
        self.caches, self.cached_with = Caches(cache_bytes), saver.serde
        self.cleanup, self.runs = Cleanup(database), Runs()
        self.locks = [threading.Lock() for _ in range(256)]

    @property
    def serde(self) -> SerializerProtocol:
        """The saver's serializer, which an application may replace at any time."""
        if (serde := self.saver.serde) is not self.cached_with:
            self.caches, self.cached_with = Caches(self.caches.limit), serde
        return serde

    # Transactions

    def prepare(self) -> None:
        if not self.database.is_ready:
            self.database.setup(asked=False)
        self.cleanup.catch_up()

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Transaction]:
        self.prepare()
        with self.database.transaction(write=write) as tx:
            tx.saver.serde = Gate(self.serde)
            yield tx

    @contextmanager
    def open(self, thread_id: str, *, write: bool = False) -> Iterator[Thread]:
        self.prepare()
        serde = self.serde
        with self.locks[hash(thread_id) % len(self.locks)]:
            cache = self.caches.take(thread_id)  # If the transaction fails, it is not put back.
            with self.database.transaction(write=write) as tx:
                thread = Thread(tx, thread_id, serde, cache)
                erased_elsewhere = cache is not None and (
                    not thread.stored or cache.erasures != thread.state.erasures
                )
                yield thread
                if write:
                    thread.save()
                    self.cleanup.last_write = time.monotonic()
                    if thread.erased is not None:
                        thread.tasks = cleanup.schedule(thread)
            if not thread.deleted and (write or thread.stored):
                thread.cache.erasures = thread.state.erasures
                thread.cache.last_write = next(reversed(thread.state.writers.items()), ("", 0))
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

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        at = Address.of(config)
        with self.open(at.thread_id) as thread:
            saved = thread.get(at.ns, at.id)
            self.runs.note_read(config, thread.state.erasures, saved)
            return saved and reader.read(thread, saved, for_run=runtime_of(config) is not None)

    def find(self, config: Any, filter: Any, before: Any, limit: int | None) -> list[Address]:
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

    # Writing

    @contextmanager
    def recording(self, config: RunnableConfig) -> Iterator[Recorder]:
        with self.open(thread_id := Address.of(config).thread_id, write=True) as thread:
            yield Recorder(thread, self.options, self.runs.of(config))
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
        with self.recording(config) as recorder:
            thread = recorder.thread
            if self.stays_stock(thread) and not migration.put_may_erase(
                thread,
                options,
                recorder.guard(checkpoint["id"], under.id),
                under,
                checkpoint,
                metadata,
            ):
                for value in checkpoint["channel_values"].values():
                    refuse_unknown(value)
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

    def put_writes(self, config: RunnableConfig, writes: Any, task_id: str, task_path: str) -> None:
        at = Address.of(config)
        with self.recording(config) as recorder:
            thread, null = recorder.thread, task_id == COMMAND_TASK
            if recorder.run:
                recorder.run.tasks.add(task_id)
            if self.stays_stock(thread) and not migration.writes_may_erase(
                thread, self.options, recorder.guard(at.id), writes, null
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
