"""What an erasure leaves to do after its commit: the database's files, and other databases.

Each task is written down in the erasure's own transaction, so a crash or a failure only delays it.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Any, NamedTuple
from uuid import uuid4

from lg_context import provenance
from lg_context.checkpoint.backends.base import Database, Transaction
from lg_context.checkpoint.thread import Thread

logger = logging.getLogger("lg_context")

TRUNCATE, REBUILD, HOLDER = "truncate", "rebuild", "holder"
RESIDUE = "residue"
"""This kind of task only records that a thread was once in the stock format. Its old rows left
copies in the file, so its first erasure must rebuild the file."""
RETRY_SECONDS = 30  # A cache that is down must not slow every step.
PATIENCE, PATIENCE_IN_A_RUN, PATIENCE_IN_A_RETRY = 5.0, 1.0, 0.2
"""Seconds to wait for the write-ahead log's readers. The last two delay a user, so are short."""
QUIET_SECONDS = 2.0
LONGEST_WAIT_SECONDS = 20.0
"""A large file is rewritten after 2 seconds with no write, or after 20 if writes go on."""
REST = 20
"""A rewrite blocks writers, so under load the next waits this many times as long as it took."""


class IncompleteErasureError(RuntimeError):
    """The text can no longer be read through the checkpointer, but may be left in its files."""


class Task(NamedTuple):
    kind: str
    thread_id: str
    token: str
    address: str


def add(tx: Transaction, kind: str, thread_id: str = "", address: str = "") -> Task:
    task = Task(kind, thread_id, uuid4().hex, address)
    tx.run("INSERT INTO lg_context_tasks VALUES (?, ?, ?, ?)", task)
    return task


def renew(tx: Transaction, kind: str) -> None:
    """Add a task for the whole file, which covers the earlier ones of its kind."""
    tx.run("DELETE FROM lg_context_tasks WHERE kind = ?", [kind])
    add(tx, kind)


def select(tx: Transaction, kinds: Collection[str], thread_id: str | None = None) -> list[Task]:
    where = f"kind IN ({','.join('?' * len(kinds))})"
    params = list(kinds) if thread_id is None else [*kinds, thread_id]
    sql = f"SELECT * FROM lg_context_tasks WHERE {where}"
    return [
        Task(*row)
        for row in tx.rows(sql if thread_id is None else f"{sql} AND thread_id = ?", params)
    ]


def note_residue(thread: Thread) -> None:
    if thread.tx.has_files and not select(thread.tx, [RESIDUE], thread.id):
        add(thread.tx, RESIDUE, thread.id)


def schedule(thread: Thread) -> list[Task]:
    """Store the tasks that this transaction's erasure leaves, and return those for caches."""
    tx = thread.tx
    if tx.has_files:
        renew(tx, TRUNCATE)
        if thread.rewritten or select(tx, [RESIDUE], thread.id):
            renew(tx, REBUILD)
    return [add(tx, HOLDER, thread.id, address) for address in thread.row.holders]


def tell_listeners(thread_id: str) -> None:
    for listener in list(provenance.listeners):
        listener.thread_erased(thread_id)


def erase_from(
    address: str, thread_id: str, ids: Collection[str] | None, text: Any, dry_run: bool
) -> int | None:
    """Erase from one cache and return the count, or None on failure. `ids=None` erases all."""
    try:
        holder = provenance.reach(address)
        if ids is None:
            return holder.erase(thread_id, dry_run=dry_run)
        by_id = holder.erase(thread_id, message_ids=ids, dry_run=dry_run) if ids else 0
        by_text = holder.erase(thread_id, text=text, dry_run=dry_run) if text else 0
    except Exception as error:
        logger.warning(
            "%s could not be reached (%s), and may still hold erased text of thread %r.",
            *(address, type(error).__name__, thread_id),
        )
        return None
    # A dry run would count an entry that matches both ways twice.
    return max(by_id, by_text) if dry_run else by_id + by_text


class Followup:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.log_is_dirty = False
        self.retry_at: float | None = 0.0
        self.last_write = self.rested_at = 0.0
        self.rewriter: threading.Thread | None = None

    def pending(self, *kinds: str, thread_id: str | None = None) -> list[Task]:
        with self.database.transaction(write=False) as tx:
            return select(tx, kinds, thread_id)

    def done(self, tasks: Collection[Task]) -> None:
        if tasks:
            with self.database.transaction(write=True) as tx:
                where = "kind = ? AND thread_id = ? AND token = ?"
                tx.run(f"DELETE FROM lg_context_tasks WHERE {where}", *[t[:3] for t in tasks])

    def retry_later(self) -> None:
        self.retry_at = time.monotonic() + RETRY_SECONDS

    def erase_from_caches(
        self, tasks: list[Task], ids: Collection[str] | None = None, text: Any = None
    ) -> tuple[int, list[str]]:
        """Return how many entries were erased, and the addresses that were not reached."""
        counts = {
            task: erase_from(task.address, task.thread_id, ids, text, False) for task in tasks
        }
        self.done([task for task, count in counts.items() if count is not None])
        if unreached := [task.address for task, count in counts.items() if count is None]:
            self.retry_later()
        return sum(filter(None, counts.values())), unreached

    def clean_files(self, patience: float | None = None, *, rewrite_now: bool = False) -> bool:
        """Leave no erased byte in the files, or raise.

        Unless `rewrite_now`, a large file is rewritten later, in a background thread, and then
        this returns false.
        """
        if not self.database.has_files:
            return True
        try:
            tasks = self.pending(TRUNCATE, REBUILD)
            rebuilds = [task for task in tasks if task.kind == REBUILD]
            if rebuilds and not rewrite_now and (reopen := self.database.for_slow_rewrite()):
                self.postpone(reopen)
                tasks = [task for task in tasks if task.kind != REBUILD]
            elif rebuilds:
                # If the rebuild fails, it waits for the next retry and is not tried at every step.
                self.log_is_dirty = False
                residues = self.pending(RESIDUE)
                self.database.rebuild()
                # The old pages stay in the file until the log, with the new ones, is emptied.
                with self.database.transaction(write=True) as tx:
                    tasks.append(add(tx, TRUNCATE))
                self.done(rebuilds + residues)
            self.log_is_dirty = bool(tasks)
            if tasks:
                self.database.truncate(PATIENCE if patience is None else patience)
                self.done([task for task in tasks if task.kind == TRUNCATE])
            self.log_is_dirty = False
            return all(task in tasks for task in rebuilds)
        except Exception as error:
            self.retry_later()
            raise IncompleteErasureError(
                f"The text is gone from the thread, but may still be in the database's files: "
                f"{error}. Close other connections to it, or free some disk space. The erasure "
                "then completes by itself, at the latest when the database is next opened."
            ) from error

    def postpone(self, reopen: Callable[[], AbstractContextManager[Database]]) -> None:
        if self.rewriter and self.rewriter.is_alive():
            return
        # This no-op write fails on a read-only connection, whose file we must not rewrite.
        with self.database.transaction(write=True) as tx:
            tx.run("DELETE FROM lg_context_tasks WHERE kind = ''", ())
        self.rewriter = threading.Thread(target=self.rewrite, args=[reopen], daemon=False)
        self.rewriter.start()

    def rewrite(self, reopen: Callable[[], AbstractContextManager[Database]]) -> None:
        """Rewrite the file once for all erasures so far. A program that ends waits for this."""
        try:
            with reopen() as database:
                own = Followup(database)
                while own.pending(REBUILD):
                    self.wait_for_quiet()
                    start = time.monotonic()
                    own.clean_files(rewrite_now=True)
                    self.rested_at = time.monotonic() + REST * (time.monotonic() - start)
        except Exception as error:
            self.retry_later()
            logger.warning("An earlier erasure is still incomplete: %s", error)

    def wait_for_quiet(self) -> None:
        deadline = max(time.monotonic() + LONGEST_WAIT_SECONDS, self.rested_at)
        self.last_write = time.monotonic()
        while threading.main_thread().is_alive():
            if time.monotonic() >= min(deadline, self.last_write + QUIET_SECONDS):
                return
            time.sleep(0.05)

    def catch_up(self) -> None:
        """Try again, without waiting, whatever a crash or a failure left undone."""
        due = self.retry_at is not None and time.monotonic() >= self.retry_at
        if not (due or self.log_is_dirty):
            return
        try:
            if due:
                self.retry_at = None
                # A purge's text is never stored, so a retry erases all of the thread's entries.
                self.erase_from_caches(self.pending(HOLDER))
            self.clean_files(PATIENCE_IN_A_RETRY if due else 0)
        except Exception as error:
            self.retry_later()
            if due:
                logger.warning("An earlier erasure is still incomplete: %s", error)
