"""The checkpointer's operations, as plain blocking code: a transaction each, and its cleanup."""

import copy
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple, DeltaChannelHistory
from langgraph.checkpoint.base.id import uuid6
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.base import SerializerProtocol

from lg_context.checkpoint import cleanup, erasure, migration, reader, retention
from lg_context.checkpoint.cleanup import Cleanup, IncompleteErasureError
from lg_context.checkpoint.database import Address, Database, T, Transaction
from lg_context.checkpoint.erasure import Receipt
from lg_context.checkpoint.format import NULL_TASK_ID, Gate
from lg_context.checkpoint.items import Caches, remember
from lg_context.checkpoint.memory import Memory
from lg_context.checkpoint.recording import Options, Recorder
from lg_context.checkpoint.thread import Thread
from lg_context.checkpoint.writer import refuse_transcript

PATIENCE = 5.0
"""Seconds that an explicit erasure waits for readers to let go of the write-ahead log."""
PATIENCE_IN_A_RUN = 1.0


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

    def with_serde(self, serde: SerializerProtocol) -> "Store":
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
                erased_elsewhere = cache is not None and cache is not thread.cache
                yield thread
                if write:
                    thread.save()
                    if thread.erased is not None:
                        thread.tasks = cleanup.schedule(thread)
            if not thread.deleted and (write or thread.stored):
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
            migration.convert(thread, self.options)
        yield
        if self.options.stock_format or not (by_run or was_ours):
            migration.export(thread)

    def change(self, thread_id: str, work: Callable[[Thread], T], *, dry_run: bool = False) -> T:
        """Do work that may erase. The caller cleans the files, once for all its threads."""
        if dry_run:
            return self.rehearse(thread_id, work)
        with self.open(thread_id, write=True) as thread, self.converted(thread):
            result = work(thread)
        self.cleanup.holders(thread.tasks, thread.erased)
        return result

    def rehearse(self, thread_id: str, work: Callable[[Thread], T]) -> T:
        """Do work that only reads. A thread in the stock format is converted in a scratch copy."""
        with self.open(thread_id) as thread:
            if thread.is_converted():
                with thread.rewriting():
                    return work(thread)
            scratch = Memory(InMemorySaver())
            scratch.setup()
            with scratch.transaction(write=True) as tx:
                twin = Thread(tx, thread_id, self.serde)
                twin.state.holders = thread.state.holders
                migration.duplicate(thread, twin)
                migration.convert(twin, self.options)
                with twin.rewriting():
                    return work(twin)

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
                self.cleanup.files(PATIENCE_IN_A_RUN)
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
                    if options.keep_last and not under.ns:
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

    # Erasing

    def purge(
        self,
        thread_id: str,
        ids: Collection[str],
        text: str | None,
        drop_summaries: bool,
        dry_run: bool,
    ) -> Receipt:
        def work(thread: Thread) -> Receipt:
            if text is not None:
                return erasure.purge_text(thread, text, dry_run=dry_run)
            return erasure.purge_messages(
                thread, ids, drop_summaries=drop_summaries, dry_run=dry_run
            )

        if dry_run:
            receipt, holders = self.rehearse(thread_id, lambda t: (work(t), t.state.holders))
            counts = {
                a: cleanup.erase_from(a, thread_id, {*ids, *receipt.message_ids}, text, True)
                for a in holders
            }
            unreached = tuple(address for address, count in counts.items() if count is None)
            return replace(
                receipt, cache_entries=sum(filter(None, counts.values())), unreached=unreached
            )
        with self.open(thread_id, write=True) as thread, self.converted(thread):
            with thread.rewriting():
                receipt = work(thread)
            thread.note_erasure(ids)
            thread.state.purged_at = str(uuid6())
            earlier = cleanup.select(thread.tx, [cleanup.HOLDER], thread_id)
            if text is not None:
                remember(self.purged, thread_id, self.purged.get(thread_id, set()) | {text}, 1000)
        count, missed = self.cleanup.holders(thread.tasks, thread.erased, text)
        missed += self.cleanup.holders(earlier)[1]
        self.cleanup.files(PATIENCE)
        return replace(receipt, cache_entries=count, unreached=tuple(sorted(set(missed))))

    def delete_threads(self, thread_ids: Iterable[str]) -> None:
        for thread_id in thread_ids:
            self.delete_if(thread_id, lambda thread: True)
        self.cleanup.files(PATIENCE)

    def delete_if(self, thread_id: str, condition: Callable[[Thread], bool]) -> None:
        with self.open(thread_id, write=True) as thread:
            if condition(thread):
                retention.delete_thread(thread)
                self.purged.pop(thread_id, None)
        self.cleanup.holders(thread.tasks)

    def prune(
        self,
        thread_ids: Iterable[str],
        keep_last: int | None,
        cutoff: datetime | None,
        dry_run: bool,
    ) -> int:
        """Delete outdated checkpoints, and threads that have no others. Return how many."""

        def work(thread: Thread) -> int:
            return retention.prune(thread, keep_last, cutoff, dry_run=dry_run)

        total = 0
        for thread_id in thread_ids:
            with self.open(thread_id) as thread:
                count, some, expired = retention.survey(thread, keep_last, cutoff)
            if expired:
                total += count
                if not dry_run:
                    self.delete_if(thread_id, lambda t: retention.survey(t, None, cutoff)[2])
            elif some:
                total += self.change(thread_id, work, dry_run=dry_run)
        if not dry_run:
            self.cleanup.files(PATIENCE)
        return total

    def delete_for_runs(self, run_ids: Collection[str]) -> None:
        threads: dict[str, set[Address]] = {}
        with self.transaction() as tx:
            for at in tx.find_runs(run_ids):
                threads.setdefault(at.thread_id, set()).add(at)
        for thread_id in threads:
            self.change(thread_id, lambda thread: retention.delete_runs(thread, threads[thread.id]))
        self.cleanup.files(PATIENCE)

    # Maintenance

    def copy_thread(self, source_id: str, target_id: str) -> None:
        with self.open(target_id, write=True) as target:
            if target.tx.find(target.config, limit=1):
                raise ValueError(f"Thread {target_id!r} already exists. Copy to a new thread id.")
            target.delete(target.select("1 = 1"))
            migration.duplicate(Thread(target.tx, source_id, self.serde), target)

    def convert(self, thread_id: str, erase_removed: bool, dry_run: bool) -> tuple[int, int]:
        """Return how many checkpoints were converted, and how many messages erased."""

        def erase(thread: Thread) -> int:
            return (
                migration.erase_earlier_removals(thread, self.options, dry_run)
                if erase_removed
                else 0
            )

        if dry_run:
            with self.open(thread_id) as thread:
                count = 0 if thread.is_converted() else len(thread.tx.find(thread.config))
            return count, self.rehearse(thread_id, erase) if erase_removed else 0
        with self.open(thread_id, write=True) as thread:
            count = 0 if thread.is_converted() else migration.convert(thread, self.options)
            with thread.rewriting():
                erased = erase(thread)
        self.cleanup.holders(thread.tasks, thread.erased)
        return count, erased

    def export(self, thread_id: str, dry_run: bool) -> int:
        with self.open(thread_id, write=not dry_run) as thread:
            if not any(thread.state.counts) and not thread.state.converted:
                return 0
            if dry_run:
                return len(thread.tx.find(thread.config)) if thread.state.converted else 0
            return migration.export(thread)

    def describe(self, thread_id: str) -> dict[str, Any]:
        with self.open(thread_id) as thread:
            saved = thread.get("")
            stored = "lg-context" if thread.state.converted else "stock"
            return {"updated": saved and retention.written_at(saved).isoformat(), "format": stored}

    def size(self) -> int:
        with self.transaction() as tx:
            return int(tx.rows(tx.SIZE)[0][0])

    def vacuum(self) -> None:
        with self.transaction() as tx:
            known = {row[0] for row in tx.rows("SELECT thread_id FROM lg_context_threads")}
            abandoned = known - tx.threads().keys()  # As by a stock saver's `delete_thread`.
        for thread_id in abandoned:
            self.delete_if(thread_id, retention.is_abandoned)
        with self.transaction(write=True) as tx:
            for kind in (cleanup.REBUILD, cleanup.TRUNCATE) if tx.has_files else ():
                cleanup.add(tx, kind)
        self.cleanup.holders(self.cleanup.pending(cleanup.HOLDER))
        if self.database.has_files:
            self.cleanup.files(PATIENCE)
        else:
            self.database.rebuild()
