"""What every back end provides: transactions over the saver's tables and our own."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context
from functools import cache
from typing import Any, ClassVar, NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from lg_context.storage.sql import Sql, batches

T = TypeVar("T")


class Address(NamedTuple):
    thread_id: str
    ns: str
    id: str

    @classmethod
    def of(cls, config: RunnableConfig) -> "Address":
        given = config["configurable"]
        ns, id_ = given.get("checkpoint_ns") or "", given.get("checkpoint_id") or ""
        return cls(str(given["thread_id"]), ns, str(id_))

    @classmethod
    def parent_of(cls, saved: CheckpointTuple) -> "Address":
        """The address of a checkpoint's parent. If it has none, the id is empty."""
        parent = saved.parent_config
        return cls.of(parent) if parent else cls.of(saved.config)._replace(id="")

    @property
    def config(self) -> RunnableConfig:
        given = {"thread_id": self.thread_id, "checkpoint_ns": self.ns}
        return {"configurable": {**given, "checkpoint_id": self.id} if self.id else given}


class Write(NamedTuple):
    """A row of the saver's table of pending writes."""

    ns: str
    checkpoint_id: str
    task_path: str
    task_id: str
    idx: int
    channel: str
    type: str
    blob: bytes


class Transaction(Sql):
    """The SQL that all back ends share. Nothing here locks or commits."""

    WRITES: ClassVar[str]
    BLOB: ClassVar[str]
    BODY: ClassVar[str]
    RUN_ID: ClassVar[str]
    HAS_KEY: ClassVar[str]
    SIZE: ClassVar[str]
    has_files: ClassVar[bool] = False

    saver: BaseCheckpointSaver[Any]
    """A stock saver that works inside this transaction."""

    def keep(self, body: bytes) -> Any:
        """Store an item's body, and return what its `body` column holds."""
        return body

    def wipe(self, where: str, params: Sequence[Any]) -> None:
        """Overwrite these items' bodies, on a back end where deleting would leave their bytes."""

    def state(self, thread_id: str) -> str | None:
        """Read a thread's row as JSON. A write transaction locks the thread from here on."""
        found = self.rows("SELECT state FROM lg_context_threads WHERE thread_id = ?", [thread_id])
        return found[0][0] if found else None

    def put(self, config: RunnableConfig, checkpoint: Any, metadata: Any, versions: Any) -> None:
        self.saver.put(config, checkpoint, metadata, versions)

    def find(
        self, config: Any, filter: Any = None, before: Any = None, limit: int | None = None
    ) -> list[Address]:
        """The addresses of the checkpoints that the saver would list, newest first."""
        where, params = self.saver.where(config, filter, before)  # type: ignore[attr-defined]
        found = self.rows(
            f"SELECT thread_id, checkpoint_ns, checkpoint_id FROM checkpoints {where} "
            f"ORDER BY checkpoint_id DESC {'' if limit is None else f'LIMIT {int(limit)}'}",
            params,
        )
        return [Address(*row) for row in found]

    def exists(self, thread_id: str) -> bool:
        return bool(self.find({"configurable": {"thread_id": thread_id}}, limit=1))

    def find_runs(self, run_ids: Collection[str]) -> list[Address]:
        select = "SELECT thread_id, checkpoint_ns, checkpoint_id FROM checkpoints"
        return [
            Address(*row)
            for marks, batch in batches(run_ids)
            for row in self.rows(f"{select} WHERE {self.RUN_ID} IN ({marks})", batch)
        ]

    def threads(self) -> dict[str, int]:
        """How many checkpoints each thread has."""
        counts = self.rows("SELECT thread_id, count(*) FROM checkpoints GROUP BY 1 ORDER BY 1")
        return {row[0]: row[1] for row in counts}

    def threads_after(self, last: str | None, limit: int) -> list[str]:
        """The next ids of threads that have checkpoints, in the database's own order."""
        where, params = ("", []) if last is None else ("WHERE thread_id > ?", [last])
        query = f"SELECT DISTINCT thread_id FROM checkpoints {where} ORDER BY 1 LIMIT {limit:d}"
        return [row[0] for row in self.rows(query, params)]

    def threads_where(self, filter: Mapping[str, Any]) -> set[str]:
        """The threads with a checkpoint whose metadata matches. No checkpoint is decoded."""
        where, params = self.matching(filter)
        return {
            row[0]
            for row in self.rows(f"SELECT DISTINCT thread_id FROM checkpoints {where}", params)
        }

    def matching(self, filter: Mapping[str, Any]) -> tuple[str, Sequence[Any]]:
        return self.saver.where(None, filter, None)  # type: ignore[attr-defined,no-any-return]

    def thread_count(self) -> int:
        return int(self.rows("SELECT count(DISTINCT thread_id) FROM checkpoints")[0][0])

    def without_checkpoints(self) -> list[str]:
        """The threads that only our tables know, as after a stock saver's `delete_thread`."""
        theirs = "SELECT 1 FROM checkpoints c WHERE c.thread_id = t.thread_id"
        found = self.rows(f"SELECT thread_id FROM lg_context_threads t WHERE NOT EXISTS ({theirs})")
        return [row[0] for row in found]

    def has_key(self, key: str) -> bool:
        """Whether any checkpoint's metadata has this key."""
        return bool(self.rows(f"SELECT 1 FROM checkpoints WHERE {self.HAS_KEY} LIMIT 1", [key]))

    def heads(self, thread_id: str) -> list[Address]:
        """The newest checkpoint of each of a thread's namespaces."""
        newest = "SELECT checkpoint_ns, max(checkpoint_id) FROM checkpoints WHERE thread_id = ?"
        return [Address(thread_id, *row) for row in self.rows(f"{newest} GROUP BY 1", [thread_id])]

    def shared_threads(self, thread_ids: Collection[str]) -> set[str]:
        """The threads among these whose items another Postgres schema's checkpoints refer to."""
        return set()

    def writes(self, thread_id: str) -> list[Write]:
        return self.select_writes("thread_id = ?", [thread_id])

    def writes_under(self, at: Address) -> list[Write]:
        """The pending writes of a checkpoint, which may itself not be stored yet."""
        return self.select_writes("thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?", at)

    def select_writes(self, where: str, params: Sequence[Any]) -> list[Write]:
        found = self.rows(
            f"SELECT checkpoint_ns, checkpoint_id, task_path, task_id, idx, channel, type, "
            f"{self.BLOB} FROM {self.WRITES} WHERE {where}",
            params,
        )
        return sorted(Write(*row) for row in found)

    def set_writes(self, thread_id: str, writes: Sequence[Write]) -> None:
        self.run(
            f"INSERT INTO {self.WRITES} (thread_id, checkpoint_ns, checkpoint_id, task_path, "
            f"task_id, idx, channel, type, {self.BLOB}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (thread_id, checkpoint_ns, checkpoint_id, task_id, idx) "
            f"DO UPDATE SET type = excluded.type, {self.BLOB} = excluded.{self.BLOB}",
            *[(thread_id, *write) for write in writes],
        )

    def delete(self, addresses: Collection[Address]) -> None:
        """Delete checkpoints that are in our format, and their writes."""
        for table in ("checkpoints", self.WRITES):
            where = "thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
            self.run(f"DELETE FROM {table} WHERE {where}", *addresses)

    def drop_blobs(self, thread_id: str, *, ours: bool) -> None:
        """Delete the thread's blobs in our format or the stock one, if the saver has blobs."""


class Database(ABC):
    """A saver's connection. All work is plain blocking code, run by `call` or `acall`."""

    has_files: ClassVar[bool] = False
    """Whether erased bytes stay in files until `truncate`, or `rebuild` for stock threads."""

    is_ready = False
    """Whether the tables are known to be there."""
    is_read_only = False
    """If so, no table is created, and what earlier erasures left undone is not taken up."""

    @abstractmethod
    def setup(self, *, asked: bool) -> None:
        """Create the tables: on first use, or because the application `asked` for it."""

    @abstractmethod
    def transaction(
        self, *, write: bool, flush: bool = True
    ) -> AbstractContextManager[Transaction]:
        """Open a transaction. Without `flush`, a power cut may lose it, but a crash cannot."""

    @abstractmethod
    def rebuild(self) -> None:
        """Rewrite the storage, which frees space and leaves no deleted bytes in it."""

    def truncate(self, patience: float) -> None:  # noqa: B027
        """Empty the write-ahead log within `patience` seconds, or raise."""

    def for_slow_rewrite(self) -> Callable[[], AbstractContextManager["Database"]] | None:
        """A function that opens a second connection, if `rebuild` is too slow for a turn."""
        return None

    def call(self, work: Callable[[], T]) -> T:
        return work()

    @abstractmethod
    async def acall(self, work: Callable[[], T]) -> T:
        """Do the work off the event loop."""


class Workers:
    """A pool of threads for each process, since a forked child has none of its parent's."""

    def __init__(self, size: int) -> None:
        self.pool = cache(lambda pid: ThreadPoolExecutor(size, "lg-context"))

    def start(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self.pool(os.getpid()), copy_context().run, work)


def refuse_on_loop(loop: Any) -> None:
    """Raise if called on the async saver's event loop, where waiting for it would hang."""
    try:
        running = asyncio.get_running_loop()
    except RuntimeError:
        return
    if running is loop:
        raise asyncio.InvalidStateError(
            "This checkpointer wraps an async saver: in its event loop, use the async methods, "
            "such as `await graph.ainvoke(...)` or `await checkpointer.apurge(...)`."
        )
