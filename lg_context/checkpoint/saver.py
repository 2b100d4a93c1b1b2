"""`PurgingCheckpointer`: it checks arguments and calls the engine, sync or async."""

import copy
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from datetime import UTC, datetime, timedelta
from functools import partial, wraps
from importlib import import_module
from inspect import unwrap
from typing import Any, Concatenate, ParamSpec

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.base import SerializerProtocol

from lg_context.checkpoint.backends.base import Database, T
from lg_context.checkpoint.backends.memory import Memory
from lg_context.checkpoint.backends.sqlite import AsyncSqlite, Sqlite
from lg_context.checkpoint.erasure.receipt import Receipt
from lg_context.checkpoint.operations import Operations
from lg_context.checkpoint.thread import Options
from lg_context.messages.matching import check_text
from lg_context.upstream.beta import refuse_unknown
from lg_context.upstream.run_loop import free_calling_loop_on_exit

P = ParamSpec("P")


def database_for(saver: Any) -> Database:
    if isinstance(saver, InMemorySaver):
        return Memory.of(saver)
    # We work on the saver's tables, so a subclass that stores things its own way is not covered.
    owners = {
        getattr(getattr(type(saver), prefix + name, None), "__module__", "")
        for name in ("get_tuple", "put", "put_writes")
        for prefix in ("", "a")
    } - {"langgraph.checkpoint.base"}
    match list(owners):
        case ["langgraph.checkpoint.sqlite"]:
            return Sqlite(saver.conn, saver.lock)
        case ["langgraph.checkpoint.sqlite.aio"]:
            return AsyncSqlite(saver)
        case ["langgraph.checkpoint.postgres" | "langgraph.checkpoint.postgres.aio" as module]:
            postgres = import_module("lg_context.checkpoint.backends.postgres")
            cls = postgres.AsyncPostgres if module.endswith("aio") else postgres.Postgres
            return cls(saver)  # type: ignore[no-any-return]
    raise TypeError(
        f"PurgingCheckpointer cannot erase from {type(saver).__name__}. Pass an InMemorySaver, "
        "SqliteSaver, AsyncSqliteSaver, PostgresSaver or AsyncPostgresSaver. If yours came from "
        "from_conn_string(), enter it first, in a `with` statement."
    )


def operation(
    method: Callable[Concatenate["PurgingCheckpointer", P], T],
) -> Callable[Concatenate["PurgingCheckpointer", P], T]:
    """Make a blocking method run on the OS thread that the database's connection requires."""

    @wraps(method)
    def blocking(self: "PurgingCheckpointer", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.engine.database.call(partial(method, self, *args, **kwargs))

    return blocking


def off_loop(
    blocking: Callable[Concatenate["PurgingCheckpointer", P], T],
) -> Callable[Concatenate["PurgingCheckpointer", P], Coroutine[Any, Any, T]]:
    """The async form of an `operation`."""
    method: Callable[..., T] = unwrap(blocking)

    @wraps(method)
    async def waiting(self: "PurgingCheckpointer", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.engine.database.acall(partial(method, self, *args, **kwargs))

    return waiting


def listed(name: str, values: Iterable[Any]) -> list[str]:
    if isinstance(values, str | bytes):
        raise TypeError(f"{name} must be a list, not a single string.")
    return list(dict.fromkeys(map(str, values)))


def check_keep_last(keep_last: int | None) -> None:
    if keep_last is not None and (type(keep_last) is not int or keep_last < 1):
        raise ValueError(f"keep_last must be a whole number of at least 1, not {keep_last!r}.")


class PurgingCheckpointer(BaseCheckpointSaver[Any]):
    """Wraps a saver so that a removed message is erased from all of a thread's history.

    Args:
        saver: An in-memory, SQLite or Postgres saver, sync or async. Its serializer is used.
        channels: Channels to watch besides `messages` and those that get a RemoveMessage.
        erase_removed: If false, removed messages stay in history, and only `purge` erases.
        erase_superseded: Whether an edit under the same id replaces the earlier versions too.
        keep_last: How many checkpoints a thread keeps. By default, all.
        stock_format: Keep writing what a stock saver can read, at its size and a slower erasure.
        cache_bytes: About how much memory to spend on the threads used last.
    """

    def __init__(
        self,
        saver: BaseCheckpointSaver[Any],
        *,
        channels: Iterable[str] = (),
        erase_removed: bool = True,
        erase_superseded: bool = False,
        keep_last: int | None = None,
        stock_format: bool = False,
        cache_bytes: int = 48_000_000,
    ) -> None:
        check_keep_last(keep_last)
        if type(cache_bytes) is not int or cache_bytes < 0:
            raise ValueError(f"cache_bytes must be a number of bytes, not {cache_bytes!r}.")
        watched = ("messages", *listed("channels", channels))
        options = Options(watched, erase_removed, erase_superseded, keep_last, stock_format)
        self.engine = Operations(database_for(saver), saver, options, cache_bytes)

    @property
    def saver(self) -> BaseCheckpointSaver[Any]:
        """The saver that is wrapped."""
        return self.engine.saver

    @property
    def serde(self) -> SerializerProtocol:
        """The wrapped saver's serializer. Setting either sets both."""
        return self.saver.serde

    @serde.setter
    def serde(self, serde: SerializerProtocol) -> None:
        self.saver.serde = serde

    @operation
    def purge(
        self,
        thread_id: str,
        *,
        message_ids: Iterable[str] | None = None,
        text: str | None = None,
        drop_summaries: bool = False,
        dry_run: bool = False,
    ) -> Receipt:
        """Erase messages from a thread's whole history, or redact a text wherever it holds it.

        Raises:
            SummarizedError: A `persist=True` summary replaced one of the messages, and
                `drop_summaries` does not agree to lose it.
            UnloadableError: The application's classes would refuse the redacted state.
            IncompleteErasureError: The text may be left in the files for now.
        """
        if thread_id is None:
            raise TypeError("thread_id is None. Pass the id of the thread to purge.")
        if (message_ids is None) == (text is None):
            raise TypeError("Pass either message_ids or text.")
        ids = listed("message_ids", () if message_ids is None else message_ids)
        if text is not None:
            check_text(text)
        elif not ids or not all(ids):
            raise ValueError("message_ids is empty, or holds an empty id.")
        return self.engine.purge(str(thread_id), ids, text, drop_summaries, dry_run)

    @operation
    def prune(
        self, thread_ids: Sequence[str], *, strategy: str = "keep_latest", keep_last: int = 1
    ) -> None:
        """Keep only the last checkpoints of these threads, or with `"delete"` none."""
        ids = listed("thread_ids", thread_ids)
        check_keep_last(keep_last)
        if strategy == "keep_latest":
            self.engine.prune(ids, keep_last, None, dry_run=False)
        elif strategy in ("delete", "delete_all"):  # The second is LangGraph Server's name.
            self.engine.delete_threads(ids)
        else:
            raise ValueError(f'strategy must be "keep_latest" or "delete", not {strategy!r}.')

    @operation
    def expire(self, max_age: timedelta, *, dry_run: bool = False) -> int:
        """Delete older checkpoints, and threads that have no newer one. Return how many."""
        if not isinstance(max_age, timedelta) or max_age < timedelta(0):
            raise ValueError(f"max_age must be a timedelta that is not negative, not {max_age!r}.")
        return self.engine.prune(self.engine.threads(), None, datetime.now(UTC) - max_age, dry_run)

    @operation
    def delete_thread(self, thread_id: str) -> None:
        self.engine.delete_threads([str(thread_id)])

    @operation
    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self.engine.delete_for_runs(listed("run_ids", run_ids))

    @operation
    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self.engine.copy_thread(str(source_thread_id), str(target_thread_id))

    @operation
    def vacuum(self) -> None:
        """Free the space of what was erased, and retry any clean-up of files or caches that failed
        after an erasure."""
        self.engine.vacuum()

    @operation
    def setup(self) -> None:
        """Create the tables and run the saver's migrations. A first use creates them too."""
        self.engine.database.setup(asked=True)
        self.engine.prepare()

    @operation
    def link(self, thread_id: str, address: str) -> None:
        """Pass the thread's erasures on to the `provenance.Holder` at this address."""
        self.engine.link(str(thread_id), address)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        free_calling_loop_on_exit()
        return self.engine.database.call(partial(self.engine.get_tuple, config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        free_calling_loop_on_exit()
        return await self.engine.database.acall(partial(self.engine.get_tuple, config))

    @operation
    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self.engine.put(config, checkpoint, metadata, new_versions)

    @operation
    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self.engine.put_writes(config, writes, task_id, task_path)

    @operation
    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, Any]:
        return self.engine.delta_history(config, channels)

    apurge = off_loop(purge)
    aprune = off_loop(prune)
    aexpire = off_loop(expire)
    adelete_thread = off_loop(delete_thread)
    adelete_for_runs = off_loop(delete_for_runs)
    acopy_thread = off_loop(copy_thread)
    avacuum = off_loop(vacuum)
    asetup = off_loop(setup)
    alink = off_loop(link)
    aput = off_loop(put)
    aput_writes = off_loop(put_writes)
    aget_delta_channel_history = off_loop(get_delta_channel_history)

    # Each checkpoint is read when it is asked for, so no lock is held while the caller works.
    def list(self, config: RunnableConfig | None, **which: Any) -> Iterator[CheckpointTuple]:
        for at in self.engine.database.call(partial(self.engine.find, config, **which)):
            if saved := self.get_tuple(at.config):
                yield saved

    async def alist(
        self, config: RunnableConfig | None, **which: Any
    ) -> AsyncIterator[CheckpointTuple]:
        for at in await self.engine.database.acall(partial(self.engine.find, config, **which)):
            if saved := await self.aget_tuple(at.config):
                yield saved

    def get_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        refuse_unknown(ref)

    async def aget_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        refuse_unknown(ref)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.saver.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> "PurgingCheckpointer":
        saver = self.saver.with_allowlist(extra_allowlist)
        return self if saver is self.saver else self._around(saver)

    def _around(self, saver: BaseCheckpointSaver[Any]) -> "PurgingCheckpointer":
        """A copy that shares the database, and has this saver and so its serializer."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), engine=copy.copy(self.engine))
        twin.engine.saver = saver
        return twin

    def __copy__(self) -> "PurgingCheckpointer":
        return self._around(copy.copy(self.saver))

    def __deepcopy__(self, memo: dict[int, Any]) -> "PurgingCheckpointer":
        twin, saver = object.__new__(type(self)), copy.deepcopy(self.saver, memo)
        engine = Operations(
            database_for(saver), saver, self.engine.options, self.engine.cache_bytes
        )
        vars(twin).update(vars(self), engine=engine)
        return twin
