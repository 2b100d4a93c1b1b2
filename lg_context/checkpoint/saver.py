"""`PurgingCheckpointer`: it checks arguments and calls the engine, sync or async."""

import copy
from collections.abc import (
    AsyncIterator,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib import import_module
from typing import Any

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

from lg_context.checkpoint.backends.base import Database
from lg_context.checkpoint.backends.memory import Memory
from lg_context.checkpoint.backends.sqlite import AsyncSqlite, Sqlite
from lg_context.checkpoint.erasure.receipt import Receipt, without_text
from lg_context.checkpoint.forms import async_form, blocking_form, off_loop, operation
from lg_context.checkpoint.operations import Operations
from lg_context.checkpoint.selection import Selection, listed
from lg_context.checkpoint.sweeps import Progress, Sweep, past_faults
from lg_context.checkpoint.thread import Options
from lg_context.flow import Flow, call
from lg_context.messages.matching import is_distinctive, to_purge
from lg_context.messages.screen import Screen
from lg_context.messages.targets import Targets
from lg_context.provenance import TOOLS_THREAD
from lg_context.upstream.beta import refuse_unknown
from lg_context.upstream.run_loop import free_calling_loop_on_exit
from lg_context.values import strings

Where = Mapping[str, Any] | None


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


def cutoff_for(max_age: timedelta) -> datetime:
    if not isinstance(max_age, timedelta) or max_age < timedelta(0):
        raise ValueError(f"max_age must be a timedelta that is not negative, not {max_age!r}.")
    return datetime.now(UTC) - max_age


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
        redact: What never reaches the database: any of `"card"`, `"email"`, `"iban"` and
            `"api_key"`, compiled patterns, and functions of a string.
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
        redact: Targets | None = None,
        cache_bytes: int = 48_000_000,
    ) -> None:
        check_keep_last(keep_last)
        if type(cache_bytes) is not int or cache_bytes < 0:
            raise ValueError(f"cache_bytes must be a number of bytes, not {cache_bytes!r}.")
        watched = ("messages", *listed("channels", channels))
        options = Options(
            watched, erase_removed, erase_superseded, keep_last, stock_format, Screen.of(redact)
        )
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

    @blocking_form
    def purge(
        self,
        thread_id: str | None = None,
        *,
        message_ids: Iterable[str] | None = None,
        text: Targets | None = None,
        kinds: str | Iterable[str] = (),
        where: Where = None,
        all_threads: bool = False,
        drop_summaries: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Flow[Receipt]:
        """Erase messages from a thread's whole history, or redact a text wherever threads hold it.

        Args:
            thread_id: The one thread to go through.
            message_ids: The messages to erase whole. A tool call takes its results along.
            text: In place of `message_ids`, a string, a compiled pattern, or a list of them.
            kinds: Any of `"card"`, `"email"`, `"iban"` and `"api_key"`.
            where: In place of `thread_id`, the threads with this in a checkpoint's metadata.
            all_threads: In place of both, every thread.
            drop_summaries: Also erase a summary that has replaced one of the messages.
            dry_run: Count, and change nothing.
            progress: Is told after each thread how many are done, and how many there are.

        Raises:
            SummarizedError: A `persist=True` summary replaced one of the messages, and
                `drop_summaries` does not agree to lose it.
            UnloadableError: The application's classes would refuse the one thread's redacted state.
            IncompleteErasureError: The text may be left in the files for now.
        """
        if [thread_id is not None, where is not None, all_threads is True].count(True) != 1:
            raise TypeError(
                "If thread_id is None, pass either where={...} or all_threads=True, and otherwise "
                "neither."
            )
        if (message_ids is None) == (text is None and not kinds):
            raise TypeError("Pass either message_ids or text.")
        engine, sweep = self.engine, Sweep(self.engine, Selection(where=where), progress)
        texts = to_purge(text, kinds) if message_ids is None else []
        if thread_id is None:
            if not texts:
                raise TypeError("A message's id holds within one thread, so pass that thread_id.")
            return (yield from sweep.purge(texts, dry_run))
        thread_id = str(thread_id)
        if message_ids is not None:
            if not (ids := listed("message_ids", message_ids)) or not all(ids):
                raise ValueError("message_ids is empty, or holds an empty id.")
            receipt = yield sweep.request(
                engine.purge_messages, thread_id, ids, drop_summaries, dry_run
            )
        elif not (yield sweep.request(engine.knows, thread_id)):
            receipt = Receipt(thread_id, dry_run, not_found=(thread_id,))
        elif dry_run:
            receipt = yield sweep.request(engine.search, thread_id, texts)
        else:
            receipt = yield sweep.request(engine.redact, thread_id, texts, engine.state_classes)
        receipt = yield sweep.request(engine.finish, receipt, rewrite_now=True)
        return without_text(receipt, texts)

    @blocking_form
    def find(
        self,
        text: Targets | None = None,
        where: Where = None,
        *,
        kinds: str | Iterable[str] = (),
        thread_ids: Iterable[str] | None = None,
        progress: Progress | None = None,
    ) -> Flow[list[Receipt]]:
        """For each thread that holds the text, what a purge of it would erase. Nothing changes."""
        return Sweep(self.engine, Selection(thread_ids, where), progress).find(
            to_purge(text, kinds)
        )

    @blocking_form
    def threads(
        self, where: Where = None, *, progress: Progress | None = None
    ) -> Flow[list[dict[str, Any]]]:
        """Each thread's id, number of checkpoints, last update, format and metadata."""
        found: list[dict[str, Any]] = []
        sweep = Sweep(self.engine, Selection(where=where), progress)
        yield from sweep.each(self.engine.describe, found.append)
        return [
            thread
            for thread in found
            if thread["checkpoints"] and thread["thread_id"] != TOOLS_THREAD
        ]

    @blocking_form
    def delete_threads(
        self,
        thread_ids: Iterable[str] | None = None,
        *,
        where: Where = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Flow[Receipt]:
        """Delete these threads, or those with `where` in a checkpoint's metadata."""
        if (thread_ids is None) == (where is None):
            raise TypeError(
                'Pass either a list of thread ids or where, as in where={"user_id": "ann"}.'
            )
        sweep = Sweep(self.engine, Selection(thread_ids, where), progress)
        receipt = yield from sweep.erase(partial(self.engine.delete, dry_run=dry_run), dry_run)
        return without_text(receipt, [s for s in strings(where, keys=False) if is_distinctive(s)])

    @blocking_form
    def delete_thread(self, thread_id: str) -> Flow[Receipt]:  # type: ignore[override]
        """Delete a thread, with its subgraphs and its cache entries."""
        sweep = Sweep(self.engine, Selection([thread_id]))
        receipt = yield sweep.request(self.engine.delete, str(thread_id), False)
        return (yield sweep.request(self.engine.finish, receipt, rewrite_now=False))  # type: ignore[no-any-return]

    @blocking_form
    def expire_messages(
        self,
        max_age: timedelta,
        *,
        where: Where = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Flow[Receipt]:
        """Erase older messages, and what was made from them, from threads that are in use too."""
        work = partial(self.engine.expire_messages, cutoff=cutoff_for(max_age), dry_run=dry_run)
        sweep = Sweep(self.engine, Selection(where=where), progress)
        return sweep.erase(partial(past_faults, work), dry_run)

    @blocking_form
    def expire(
        self, max_age: timedelta, *, dry_run: bool = False, progress: Progress | None = None
    ) -> Flow[Receipt]:
        """Delete older checkpoints, and threads that have no newer one."""
        work = partial(
            self.engine.prune, keep_last=None, cutoff=cutoff_for(max_age), dry_run=dry_run
        )
        return Sweep(self.engine, Selection(), progress).erase(work, dry_run, rewrite_now=False)

    @blocking_form
    def prune(  # type: ignore[override]
        self, thread_ids: Sequence[str], *, strategy: str = "keep_latest", keep_last: int = 1
    ) -> Flow[Receipt]:
        """Keep only the last checkpoints of these threads, or with `"delete"` none."""
        sweep = Sweep(self.engine, Selection(listed("thread_ids", thread_ids)))
        check_keep_last(keep_last)
        if strategy == "keep_latest":
            work = partial(self.engine.prune, keep_last=keep_last, cutoff=None, dry_run=False)
        elif strategy in ("delete", "delete_all"):  # The second is LangGraph Server's name.
            work = partial(self.engine.delete, dry_run=False)
        else:
            raise ValueError(f'strategy must be "keep_latest" or "delete", not {strategy!r}.')
        return sweep.erase(work, False, rewrite_now=False)

    @blocking_form
    def delete_for_runs(self, run_ids: Sequence[str]) -> Flow[Receipt]:  # type: ignore[override]
        """Delete the checkpoints of these runs, and erase what only they held."""
        find = partial(self.engine.runs_by_thread, listed("run_ids", run_ids))
        doomed = yield call(self.engine.database, "call", find)

        def work(thread_id: str) -> Receipt:
            return self.engine.delete_checkpoints(thread_id, doomed[thread_id])

        sweep = Sweep(self.engine, Selection(list(doomed)))
        return (yield from sweep.erase(work, False, rewrite_now=False))

    @operation
    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread's whole history to a new id. An erasure in one leaves the other alone."""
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

    apurge = async_form(purge)
    afind = async_form(find)
    athreads = async_form(threads)
    adelete_threads = async_form(delete_threads)
    aexpire_messages = async_form(expire_messages)
    aexpire = async_form(expire)
    # LangGraph's savers return nothing from these three, and we return a receipt.
    adelete_thread: Any = async_form(delete_thread)
    aprune: Any = async_form(prune)
    adelete_for_runs: Any = async_form(delete_for_runs)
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
