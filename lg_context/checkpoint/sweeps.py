"""Calls that go through many threads.

Each thread has a transaction of its own, so that live traffic gets its turn in between, and a call
that was interrupted can simply be made again.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache, partial
from typing import Any

from lg_context.checkpoint.backends.base import T, Transaction
from lg_context.checkpoint.codec.references import FormatError
from lg_context.checkpoint.erasure.receipt import Receipt, of_one_thread, summed, without_text
from lg_context.checkpoint.operations import Operations
from lg_context.checkpoint.selection import Selection
from lg_context.flow import Flow, Request, call
from lg_context.messages.targets import Target
from lg_context.provenance import UnloadableError

Progress = Callable[[int, int], object]
"""Is told after each thread how many are done, and how many there are."""


class Sweep:
    def __init__(
        self, engine: Operations, chosen: Selection, progress: Progress | None = None
    ) -> None:
        if progress is not None and not callable(progress):
            raise TypeError("progress must be a function, as in lambda done, total: ...")
        self.engine, self.chosen, self.progress = engine, chosen, progress

    def request(self, work: Callable[..., Any], *args: Any, **kwargs: Any) -> Request:
        return call(self.engine.database, "call", partial(work, *args, **kwargs))

    def query(self, read: Callable[[Transaction], T]) -> T:
        with self.engine.transaction() as tx:
            return read(tx)

    def each(self, work: Callable[[str], T], take: Callable[[T], None]) -> Flow[None]:
        done = total = 0
        if self.progress and self.chosen.is_all:
            total = yield self.request(self.query, lambda tx: tx.thread_count())
        while page := (
            yield self.request(self.query, partial(self.chosen.next_page, runs=self.engine.runs))
        ):
            total = max(total, done + len(page))
            for thread_id in page:
                take((yield self.request(work, thread_id)))
                done += 1
                if self.progress:
                    self.progress(done, total)

    def erase(
        self, work: Callable[[str], Receipt], dry_run: bool, *, rewrite_now: bool = True
    ) -> Flow[Receipt]:
        """One receipt for all threads. With `rewrite_now`, it waits for a large file's rewrite."""
        total = Receipt(dry_run=dry_run)

        def take(receipt: Receipt) -> None:
            nonlocal total
            total = summed(total, receipt)

        yield from self.each(work, take)
        if not total.searched:
            total = replace(
                total, not_found=(yield self.request(self.query, self.chosen.unknown_keys))
            )
        return (yield self.request(self.engine.finish, total, rewrite_now=rewrite_now))  # type: ignore[no-any-return]

    def purge(self, texts: Collection[Target], dry_run: bool) -> Flow[Receipt]:
        classes = cache(self.engine.state_classes)

        def work(thread_id: str) -> Receipt:
            # A thread with no match is only read, so that nothing at all changes in it.
            found = self.engine.search(thread_id, texts)
            if not found.changes and not found.unreached:
                return replace(found, reasoning=())
            return found if dry_run else self.engine.redact(thread_id, texts, classes)

        receipt = yield from self.erase(partial(past_faults, work), dry_run)
        if not receipt.searched:
            receipt = replace(receipt, not_found=tuple(self.chosen.where or ()))
        return without_text(receipt, texts)

    def find(self, texts: Collection[Target]) -> Flow[list[Receipt]]:
        found: list[Receipt] = []

        def take(receipt: Receipt) -> None:
            if receipt.changes or receipt.remaining or receipt.unreached:
                found.append(without_text(receipt, texts))

        yield from self.each(partial(past_faults, partial(self.engine.search, texts=texts)), take)
        if not found and (unknown := (yield self.request(self.query, self.chosen.unknown_keys))):
            raise ValueError(f"No checkpoint has {unknown[0]!r} in its metadata. Check the key.")
        return found


def past_faults(work: Callable[[str], Receipt], thread_id: str) -> Receipt:
    """One thread that is damaged, or would be, must not keep the others from being erased."""
    try:
        return work(thread_id)
    except (UnloadableError, FormatError) as error:
        return of_one_thread(Receipt(thread_id, remaining=(f"all ({type(error).__name__})",)))
