"""InMemorySaver: checkpoints stay in its dicts, and our tables are in an in-memory SQLite."""

import copy
import sqlite3
import threading
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from heapq import nsmallest
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver

from lg_context.checkpoint.backends.base import Address, Transaction, Write
from lg_context.checkpoint.backends.sqlite import SCHEMA, Sqlite, SqliteTransaction
from lg_context.checkpoint.codec.references import CHANNEL


class MemoryTransaction(SqliteTransaction):
    saver: InMemorySaver
    has_files = False
    BODY = "body"

    def __init__(self, conn: sqlite3.Connection, saver: InMemorySaver) -> None:
        super().__init__(conn, saver)
        self.undo: list[tuple[dict[Any, Any], Any, Any]] = []

    def keep(self, body: bytes) -> Any:
        """Keep the body in the item's own row, since there is no file to leave copies in."""
        return body

    def wipe(self, where: str, params: Sequence[Any]) -> None:
        pass

    def remember(self, table: dict[Any, Any], key: Any) -> None:
        self.undo.append((table, key, table.get(key)))

    def remove(self, table: dict[Any, Any], key: Any) -> None:
        self.remember(table, key)
        table.pop(key, None)

    def roll_back(self) -> None:
        for table, key, value in reversed(self.undo):
            table.pop(key, None)
            if value is not None:
                table[key] = value

    def put(self, config: RunnableConfig, checkpoint: Any, metadata: Any, versions: Any) -> None:
        thread_id, ns, _ = Address.of(config)
        self.remember(self.saver.storage[thread_id][ns], checkpoint["id"])
        for version in versions.items():
            self.remember(self.saver.blobs, (thread_id, ns, *version))
        super().put(config, checkpoint, metadata, versions)

    def find(
        self, config: Any, filter: Any = None, before: Any = None, limit: int | None = None
    ) -> list[Address]:
        given = config["configurable"] if config else {}
        below = before and before["configurable"].get("checkpoint_id")
        found = [
            Address(thread_id, ns, id_)
            for thread_id in ([given["thread_id"]] if config else self.saver.storage)
            for ns, saved in self.saver.storage.get(thread_id, {}).items()
            if given.get("checkpoint_ns") in (None, ns)
            for id_ in saved
            if given.get("checkpoint_id") in (None, "", id_) and (not below or id_ < below)
        ]
        for key, value in (filter or {}).items():
            found = [address for address in found if self.metadata(address).get(key) == value]
        return sorted(found, key=lambda address: address.id, reverse=True)[:limit]

    def metadata(self, at: Address) -> Any:
        return self.saver.serde.loads_typed(self.saver.storage[at.thread_id][at.ns][at.id][1])

    def find_runs(self, run_ids: Collection[str]) -> list[Address]:
        return [at for at in self.find(None) if self.metadata(at).get("run_id") in run_ids]

    def threads(self) -> dict[str, int]:
        counts = {id_: sum(map(len, ns.values())) for id_, ns in self.saver.storage.items()}
        return {id_: count for id_, count in sorted(counts.items()) if count}

    def threads_after(self, last: str | None, limit: int) -> list[str]:
        later = (id_ for id_ in self.saver.storage if last is None or id_ > last)
        return nsmallest(limit, filter(self.exists, later))

    def exists(self, thread_id: str) -> bool:
        return any(self.saver.storage.get(thread_id, {}).values())

    def threads_where(self, filter: Mapping[str, Any]) -> set[str]:
        # MessagePack holds a string as it is, so most metadata need not be decoded to be ruled out.
        needed = [
            value.encode(errors="replace") for value in filter.values() if isinstance(value, str)
        ]
        return {
            thread_id
            for thread_id, namespaces in self.saver.storage.items()
            for checkpoints in namespaces.values()
            for _, stored, _ in checkpoints.values()
            if stored[0] != "msgpack" or not needed or needed[0] in stored[1]
            if filter.items() <= self.saver.serde.loads_typed(stored).items()
        }

    def thread_count(self) -> int:
        return len(self.threads())

    def without_checkpoints(self) -> list[str]:
        known = (row[0] for row in self.conn.execute("SELECT thread_id FROM lg_context_threads"))
        return [thread_id for thread_id in known if not self.exists(thread_id)]

    def has_key(self, key: str) -> bool:
        return any(key in self.metadata(at) for at in self.find(None))

    def heads(self, thread_id: str) -> list[Address]:
        namespaces = self.saver.storage.get(thread_id, {}).items()
        return [Address(thread_id, ns, max(saved)) for ns, saved in namespaces if saved]

    def writes(self, thread_id: str) -> list[Write]:
        places = sorted(Address(*place) for place in self.saver.writes if place[0] == thread_id)
        return [write for at in places for write in self.writes_under(at)]

    def writes_under(self, at: Address) -> list[Write]:
        return sorted(
            Write(at.ns, at.id, path, task_id, idx, channel, *value)
            for (task_id, idx), (_, channel, value, path) in self.saver.writes.get(at, {}).items()
        )

    def set_writes(self, thread_id: str, writes: Sequence[Write]) -> None:
        for ns, id_, path, task_id, idx, channel, type_, blob in writes:
            saved = self.saver.writes[thread_id, ns, id_]
            self.remember(saved, (task_id, idx))
            saved[task_id, idx] = (task_id, channel, (type_, blob), path)

    def delete(self, addresses: Collection[Address]) -> None:
        for thread_id, ns, id_ in addresses:
            self.remove(self.saver.storage[thread_id][ns], id_)
            self.remove(self.saver.writes, (thread_id, ns, id_))
            self.remove(self.saver.blobs, (thread_id, ns, CHANNEL, id_))

    def drop_blobs(self, thread_id: str, *, ours: bool) -> None:
        for key in list(self.saver.blobs):
            if key[0] == thread_id and (key[2] == CHANNEL) == ours:
                self.remove(self.saver.blobs, key)


class Memory(Sqlite):
    has_files = False

    def __init__(self, saver: InMemorySaver) -> None:
        if type(saver.storage) is not defaultdict:
            raise TypeError(
                "PurgingCheckpointer cannot erase from an InMemorySaver with a storage factory "
                "of its own. Use a plain InMemorySaver, or SqliteSaver for a file."
            )
        super().__init__(sqlite3.connect(":memory:", check_same_thread=False), threading.Lock())
        weakref.finalize(self, self.conn.close)
        self.bound = copy.copy(saver)

    @classmethod
    def of(cls, saver: InMemorySaver) -> "Memory":
        """The saver's `Memory`, which is made on first use and lives as long as the saver."""
        if CHANNEL not in vars(saver):
            vars(saver)[CHANNEL] = cls(saver)
        return cast(Memory, vars(saver)[CHANNEL])

    def __deepcopy__(self, memo: dict[int, Any]) -> "Memory":
        twin = Memory(copy.deepcopy(self.bound, memo))
        with self.lock:
            self.conn.backup(twin.conn)
        return twin

    def create_tables(self) -> None:
        with self.lock:
            pragmas = "PRAGMA auto_vacuum = FULL; PRAGMA secure_delete = ON;"
            self.conn.executescript(pragmas + SCHEMA.format(db="main", lock=""))

    @contextmanager
    def transaction(self, *, write: bool, flush: bool = True) -> Iterator[Transaction]:
        with self.lock, self.conn:
            tx = MemoryTransaction(self.conn, self.bound)
            try:
                yield tx
            except BaseException:
                tx.roll_back()
                raise
