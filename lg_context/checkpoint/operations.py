"""What is done to one thread from outside a run: purging, retention and conversion."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from lg_context.checkpoint.backends.base import Address, T
from lg_context.checkpoint.backends.memory import Memory
from lg_context.checkpoint.codec.messages import key_for
from lg_context.checkpoint.codec.references import written_at
from lg_context.checkpoint.engine import Engine
from lg_context.checkpoint.erasure import followup, loadable, purge
from lg_context.checkpoint.erasure.receipt import Receipt, of_one_thread
from lg_context.checkpoint.history import ages, linking, migration, retention
from lg_context.checkpoint.thread import Thread
from lg_context.messages.targets import Target
from lg_context.upstream import graphs
from lg_context.upstream.channels import BOOKKEEPING

Texts = Collection[Target] | None
UNTIL_REWRITTEN = "the file's free space, until it is rewritten in the background"
RECENT = 8  # So many of a thread's latest checkpoints are searched for its metadata.
THEIRS = ("langgraph_", "ls_", "lc_")  # LangGraph and LangChain add keys with these prefixes.


class Operations(Engine):
    def change(self, thread_id: str, work: Callable[[Thread], T]) -> T:
        """Run `work`, which may erase, in a transaction. The caller must then `clean_files`."""
        with self.open(thread_id, write=True) as thread, self.converted(thread):
            result = work(thread)
        self.followup.erase_from_caches(thread.tasks, thread.erased)
        return result

    def erasing(
        self, thread_id: str, work: Callable[[Thread], Receipt], texts: Texts = None
    ) -> Receipt:
        """`change`, for work that gives a receipt. What went from the caches is added to that."""
        with self.open(thread_id, write=True, in_passing=True) as thread, self.converted(thread):
            receipt = work(thread)
            earlier = followup.select(thread.tx, [followup.HOLDER], thread_id)
        count, missed = self.followup.erase_from_caches(thread.tasks, thread.erased, texts)
        missed += self.followup.erase_from_caches(earlier)[1]
        return of_one_thread(receipt, cache_entries=count, unreached=tuple(sorted(set(missed))))

    def rehearsing(
        self,
        thread_id: str,
        work: Callable[[Thread], Receipt],
        ids: Collection[str] = (),
        texts: Texts = None,
        *,
        links: bool = True,
    ) -> Receipt:
        """The dry run of `erasing`."""
        receipt, holders = self.preview(thread_id, lambda t: (work(t), t.row.holders), links=links)
        return _with_caches(receipt, holders, {*ids, *receipt.message_ids}, texts)

    def preview(self, thread_id: str, work: Callable[[Thread], T], *, links: bool = True) -> T:
        """Run `work` as a dry run, on a copy in memory if the thread needs converting or links."""
        with self.open(thread_id, in_passing=True) as thread:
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

    def purge_messages(
        self, thread_id: str, ids: Collection[str], drop_summaries: bool, dry_run: bool
    ) -> Receipt:
        work = partial(
            purge.purge_messages, ids=ids, drop_summaries=drop_summaries, dry_run=dry_run
        )
        if not self.knows(thread_id):
            return Receipt(thread_id, dry_run, not_found=tuple(ids))
        if dry_run:
            return self.rehearsing(thread_id, work, ids)
        return self.erasing(thread_id, partial(self._by_identity, work))

    def expire_messages(self, thread_id: str, cutoff: datetime, dry_run: bool) -> Receipt:
        with self.open(thread_id, in_passing=True) as thread:
            if not ages.may_have_older(thread, cutoff):
                return of_one_thread(Receipt(thread_id, dry_run))
        found = self.rehearsing(thread_id, partial(ages.expire, cutoff=cutoff, dry_run=True))
        if dry_run or not found.changes:
            return found
        work = partial(ages.expire, cutoff=cutoff, dry_run=False)
        return self.erasing(thread_id, partial(self._by_identity, work))

    def _by_identity(self, work: Callable[[Thread], Receipt], thread: Thread) -> Receipt:
        with thread.verbatim():
            linking.ensure(thread)
            receipt = work(thread)
        self._fence(thread, (), receipt.not_found)
        return receipt

    def search(self, thread_id: str, texts: Collection[Target]) -> Receipt:
        """What redacting these texts would change."""

        def work(thread: Thread) -> Receipt:
            return purge.plan_redaction(thread, texts).receipt

        return self.rehearsing(thread_id, work, texts=texts, links=False)

    def redact(
        self, thread_id: str, texts: Collection[Target], classes: loadable.StateClasses
    ) -> Receipt:
        def work(thread: Thread) -> Receipt:
            with thread.verbatim():
                redaction = purge.plan_redaction(thread, texts)
            with loadable.checked(thread, redaction, classes), thread.verbatim():
                redaction.apply(thread)
            self._fence(thread, texts, ())
            return redaction.receipt

        return self.erasing(thread_id, work, texts)

    def _fence(self, thread: Thread, texts: Collection[Target], unstored: Collection[str]) -> None:
        """Keep those who read the thread before this purge from storing again what it erased."""
        thread.row.raise_fence(empty_checkpoint()["id"])  # A fresh id sorts after all others.
        for run in self.runs.on(thread.id):
            run.texts.update(texts)
            run.message_ids.update(map(key_for, unstored))

    def knows(self, thread_id: str) -> bool:
        """Whether the thread is stored, or has a run in flight that has stored nothing yet."""
        with self.open(thread_id) as thread:
            stored = any(thread.row.counts) or thread.row.holders or thread.tx.exists(thread_id)
        return bool(stored or self.runs.on(thread_id))

    def state_classes(self) -> Mapping[type, Collection[str]]:
        def is_ours(checkpointer: Any) -> bool:
            return getattr(getattr(checkpointer, "engine", None), "runs", None) is self.runs

        return graphs.state_classes(is_ours)

    def delete(
        self, thread_id: str, dry_run: bool, condition: Callable[[Thread], bool] = lambda _: True
    ) -> Receipt:
        with self.open(thread_id, write=not dry_run, in_passing=True) as thread:
            is_due = condition(thread)
            receipt = retention.contents(thread) if is_due else Receipt(thread_id)
            if is_due and not dry_run:
                retention.delete_thread(thread)
                for run in self.runs.on(thread_id):
                    run.born = "deleted"  # A run that has stored nothing yet could not tell.
        if dry_run:
            return _with_caches(receipt, thread.row.holders * is_due, None, None)
        count, missed = self.followup.erase_from_caches(thread.tasks)
        return of_one_thread(receipt, cache_entries=count, unreached=tuple(missed))

    def prune(
        self, thread_id: str, keep_last: int | None, cutoff: datetime | None, dry_run: bool
    ) -> Receipt:
        """Delete outdated checkpoints, or the thread if it has no others."""

        def work(thread: Thread) -> Receipt:
            count = retention.prune(thread, keep_last, cutoff, dry_run=dry_run)
            return Receipt(thread_id, checkpoints=count, messages=len(thread.erased or ()))

        with self.open(thread_id, in_passing=True) as thread:
            some, expired = retention.survey(thread, keep_last, cutoff)
        if expired:
            return self.delete(thread_id, dry_run, lambda t: retention.survey(t, None, cutoff)[1])
        if not some:
            return of_one_thread(Receipt(thread_id))
        return (self.rehearsing if dry_run else self.erasing)(thread_id, work)

    def runs_by_thread(self, run_ids: Collection[str]) -> dict[str, set[Address]]:
        threads: dict[str, set[Address]] = {}
        with self.transaction() as tx:
            for at in tx.find_runs(run_ids):
                threads.setdefault(at.thread_id, set()).add(at)
        return threads

    def delete_checkpoints(self, thread_id: str, doomed: set[Address]) -> Receipt:
        def work(thread: Thread) -> Receipt:
            retention.delete_runs(thread, doomed)
            return Receipt(thread_id, checkpoints=len(doomed), messages=len(thread.erased or ()))

        return self.erasing(thread_id, work)

    def finish(self, receipt: Receipt, *, rewrite_now: bool) -> Receipt:
        """Do what erasures have left to do, also those of a process that was killed."""
        if receipt.dry_run:
            return receipt
        missed = receipt.unreached
        if receipt.thread_id is None:
            tasks = [t for t in self.followup.pending(followup.HOLDER) if t.address not in missed]
            missed += tuple(dict.fromkeys(self.followup.erase_from_caches(tasks)[1]))
        later = () if self.followup.clean_files(rewrite_now=rewrite_now) else (UNTIL_REWRITTEN,)
        return replace(receipt, unreached=missed, remaining=receipt.remaining + later)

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
        with self.open(thread_id, in_passing=True) as thread, thread.verbatim():
            count, saved = len(thread.tx.find(thread.config)), thread.get("")
            # `update_state` may have been given none of the metadata that the runs had.
            earlier = (
                thread.get(at.ns, at.id) for at in thread.tx.find(thread.config, limit=RECENT)
            )
            labels = next(filter(None, map(_own_metadata, earlier)), {})
            return {
                "thread_id": thread_id,
                "checkpoints": count,
                "updated": saved and written_at(saved).isoformat(),
                "format": "lg-context" if thread.row.converted else "stock",
                "metadata": labels,
            }

    def size(self) -> int:
        with self.transaction() as tx:
            return int(tx.rows(tx.SIZE)[0][0])

    def vacuum(self) -> None:
        with self.transaction() as tx:
            abandoned = tx.without_checkpoints()
        for thread_id in abandoned:
            self.delete(thread_id, False, retention.is_abandoned)
        with self.transaction(write=True) as tx:
            for kind in (followup.REBUILD, followup.TRUNCATE) if tx.has_files else ():
                followup.add(tx, kind)
        self.followup.erase_from_caches(self.followup.pending(followup.HOLDER))
        if self.database.has_files:
            self.followup.clean_files(rewrite_now=True)
        else:
            self.database.rebuild()


def _with_caches(
    receipt: Receipt, holders: list[str], ids: Collection[str] | None, texts: Texts
) -> Receipt:
    """A dry run's receipt, with what the thread's caches would lose."""
    counts = {a: followup.erase_from(a, str(receipt.thread_id), ids, texts, True) for a in holders}
    missed = tuple(sorted(address for address, count in counts.items() if count is None))
    total = sum(filter(None, counts.values()))
    return of_one_thread(receipt, dry_run=True, cache_entries=total, unreached=missed)


def _own_metadata(saved: CheckpointTuple | None) -> dict[str, Any]:
    given = saved.metadata.items() if saved else ()
    return {
        key: value for key, value in given if key not in BOOKKEEPING and not key.startswith(THEIRS)
    }
