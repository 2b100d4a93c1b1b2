"""What is done to threads from outside a run: purging, retention and conversion."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from lg_context.checkpoint.backends.base import Address, T
from lg_context.checkpoint.backends.memory import Memory
from lg_context.checkpoint.codec.messages import key_for
from lg_context.checkpoint.engine import Engine
from lg_context.checkpoint.erasure import followup, loadable, purge
from lg_context.checkpoint.erasure.receipt import Receipt
from lg_context.checkpoint.history import linking, migration, retention
from lg_context.checkpoint.thread import Thread
from lg_context.upstream import graphs


class Operations(Engine):
    def change(self, thread_id: str, work: Callable[[Thread], T], *, dry_run: bool = False) -> T:
        """Run `work`, which may erase, in a transaction. The caller must then `clean_files`."""
        if dry_run:
            return self.preview(thread_id, work)
        with self.open(thread_id, write=True) as thread, self.converted(thread):
            result = work(thread)
        self.followup.erase_from_caches(thread.tasks, thread.erased)
        return result

    def preview(self, thread_id: str, work: Callable[[Thread], T], *, links: bool = True) -> T:
        """Run `work` as a dry run, on a copy in memory if the thread needs converting or links."""
        with self.open(thread_id) as thread:
            if thread.is_converted() and (thread.row.linked or not links):
                with thread.verbatim():
                    return work(thread)
            scratch = Memory(InMemorySaver())
            scratch.setup(asked=True)
            with scratch.transaction(write=True) as tx:
                twin = Thread(tx, thread_id, self.serde, self.options)
                for address in thread.row.holders:
                    twin.row.add_cache(address)
                migration.duplicate(thread, twin)
                migration.convert(twin)
                with twin.verbatim():
                    linking.ensure(twin)
                    return work(twin)

    def purge(
        self,
        thread_id: str,
        ids: Collection[str],
        text: str | None,
        drop_summaries: bool,
        dry_run: bool,
    ) -> Receipt:
        def preview(thread: Thread) -> tuple[Receipt, list[str]]:
            if text is not None:
                return purge.plan_redaction(thread, [text]).receipt, thread.row.holders
            receipt = purge.purge_messages(thread, ids, drop_summaries=drop_summaries, dry_run=True)
            return receipt, thread.row.holders

        if not self.knows(thread_id):
            receipt = Receipt(thread_id, dry_run, not_found=tuple(ids) or (thread_id,))
            count, missed = 0, []
        elif dry_run:
            receipt, holders = self.preview(thread_id, preview, links=text is None)
            named = {*ids, *receipt.message_ids}
            counts = {a: followup.erase_from(a, thread_id, named, text, True) for a in holders}
            count = sum(filter(None, counts.values()))
            missed = [address for address, count in counts.items() if count is None]
        else:
            with self.open(thread_id, write=True) as thread, self.converted(thread):
                receipt = self.erase(thread, ids, text, drop_summaries)
                earlier = followup.select(thread.tx, [followup.HOLDER], thread_id)
            count, missed = self.followup.erase_from_caches(thread.tasks, thread.erased, text)
            missed += self.followup.erase_from_caches(earlier)[1]
        if not dry_run:
            self.followup.clean_files(rewrite_now=True)
        unreached = tuple(sorted(set(missed)))
        return replace(receipt, dry_run=dry_run, cache_entries=count, unreached=unreached)

    def knows(self, thread_id: str) -> bool:
        """Whether the thread is stored, or has a run in flight that has stored nothing yet."""
        with self.open(thread_id) as thread:
            stored = any(thread.row.counts) or thread.row.holders or thread.tx.exists(thread_id)
        return bool(stored or self.runs.on(thread_id))

    def erase(
        self, thread: Thread, ids: Collection[str], text: str | None, drop_summaries: bool
    ) -> Receipt:
        if text is None:
            with thread.verbatim():
                linking.ensure(thread)
                receipt = purge.purge_messages(
                    thread, ids, drop_summaries=drop_summaries, dry_run=False
                )
        else:
            with thread.verbatim():
                redaction = purge.plan_redaction(thread, [text])
            with loadable.checked(thread, redaction, self.state_classes), thread.verbatim():
                redaction.apply(thread)
            receipt = redaction.receipt
        thread.row.raise_fence(empty_checkpoint()["id"])  # A fresh id sorts after all others.
        for run in self.runs.on(thread.id):
            run.texts.update([] if text is None else [text])
            run.message_ids.update(map(key_for, receipt.not_found))
        return receipt

    def state_classes(self) -> Mapping[type, Collection[str]]:
        def is_ours(checkpointer: Any) -> bool:
            return getattr(getattr(checkpointer, "engine", None), "runs", None) is self.runs

        return graphs.state_classes(is_ours)

    def delete_threads(self, thread_ids: Iterable[str]) -> None:
        for thread_id in thread_ids:
            self.delete_if(thread_id, lambda thread: True)
        self.followup.clean_files()

    def delete_if(self, thread_id: str, condition: Callable[[Thread], bool]) -> None:
        with self.open(thread_id, write=True) as thread:
            if condition(thread):
                retention.delete_thread(thread)
        self.followup.erase_from_caches(thread.tasks)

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
                count, some, expired = retention.ages(thread, keep_last, cutoff)
            if expired:
                total += count
                if not dry_run:
                    self.delete_if(thread_id, lambda t: retention.ages(t, None, cutoff)[2])
            elif some:
                total += self.change(thread_id, work, dry_run=dry_run)
        if not dry_run:
            self.followup.clean_files()
        return total

    def delete_for_runs(self, run_ids: Collection[str]) -> None:
        threads: dict[str, set[Address]] = {}
        with self.transaction() as tx:
            for at in tx.find_runs(run_ids):
                threads.setdefault(at.thread_id, set()).add(at)
        for thread_id in threads:
            self.change(thread_id, lambda thread: retention.delete_runs(thread, threads[thread.id]))
        self.followup.clean_files()

    def copy_thread(self, source_id: str, target_id: str) -> None:
        with self.open(target_id, write=True) as target:
            if target.tx.exists(target_id):
                raise ValueError(f"Thread {target_id!r} already exists. Copy to a new thread id.")
            target.delete(target.select("1 = 1"))
            migration.duplicate(Thread(target.tx, source_id, self.serde, self.options), target)

    def convert(self, thread_id: str, erase_removed: bool, dry_run: bool) -> tuple[int, int]:
        """Return how many checkpoints were converted, and how many messages erased."""

        def erase(thread: Thread) -> int:
            return migration.erase_earlier_removals(thread, dry_run) if erase_removed else 0

        if dry_run:
            with self.open(thread_id) as thread:
                count = 0 if thread.is_converted() else len(thread.tx.find(thread.config))
            return count, self.preview(thread_id, erase) if erase_removed else 0
        with self.open(thread_id, write=True) as thread:
            count = 0 if thread.is_converted() else migration.convert(thread)
            with thread.verbatim():
                erased = erase(thread)
        self.followup.erase_from_caches(thread.tasks, thread.erased)
        return count, erased

    def export(self, thread_id: str, dry_run: bool) -> int:
        with self.open(thread_id, write=not dry_run) as thread:
            if not any(thread.row.counts) and not thread.row.converted:
                return 0
            if dry_run:
                return len(thread.tx.find(thread.config)) if thread.row.converted else 0
            return migration.export(thread)

    def describe(self, thread_id: str) -> dict[str, Any]:
        with self.open(thread_id) as thread:
            saved = thread.get("")
            stored = "lg-context" if thread.row.converted else "stock"
            return {"updated": saved and retention.written_at(saved).isoformat(), "format": stored}

    def size(self) -> int:
        with self.transaction() as tx:
            return int(tx.rows(tx.SIZE)[0][0])

    def vacuum(self) -> None:
        with self.transaction() as tx:
            known = {row[0] for row in tx.rows("SELECT thread_id FROM lg_context_threads")}
            # A stock saver's `delete_thread` leaves our rows behind.
            abandoned = known - tx.threads().keys()
        for thread_id in abandoned:
            self.delete_if(thread_id, retention.is_abandoned)
        with self.transaction(write=True) as tx:
            for kind in (followup.REBUILD, followup.TRUNCATE) if tx.has_files else ():
                followup.add(tx, kind)
        self.followup.erase_from_caches(self.followup.pending(followup.HOLDER))
        if self.database.has_files:
            self.followup.clean_files(rewrite_now=True)
        else:
            self.database.rebuild()
