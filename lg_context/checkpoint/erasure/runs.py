"""The runs in flight in this process, and which erasures each of them knows of."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from cachetools import LRUCache
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, get_checkpoint_metadata

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.thread import Thread
from lg_context.checkpoint.thread_cache import latest_steps
from lg_context.messages.targets import Target
from lg_context.upstream.config import is_from_node, runtime_of


@dataclass(eq=False)
class Run:
    thread_id: str
    erasures: int
    """How many erasures the thread had had when the run read it."""
    control: Any
    """LangGraph's `RunControl`, which the run shares with its subgraphs."""
    tasks: set[str]
    """The ids of the tasks whose writes this run made or read, as opposed to another run's."""
    learned: dict[int, str] = field(default_factory=dict)
    """For each later erasure, the first checkpoint of this run that is free of what it erased."""
    replayed: LRUCache[Address, dict[str, list[int]]] = field(default_factory=latest_steps)
    """The messages that the run read from DeltaChannels, if another run's writes added some."""
    last_step: int | None = None
    """The step number of the last checkpoint that the run's outermost graph stored."""
    input_step: int | None = None
    recalled_from: str = ""
    """The last checkpoint at which a subgraph loaded saved state, maybe with erased messages."""
    born: str | None = None
    """The `born` of the thread's row, "" if it was stored without one, or None if it was new."""
    labels: Mapping[str, Any] = field(default_factory=dict)
    """The metadata that the run's checkpoints get."""
    screened: set[str] = field(default_factory=set)
    """The ids of the messages that the run holds with a match, and that were stored without it."""
    texts: set[Target] = field(default_factory=set)
    message_ids: set[str] = field(default_factory=set)
    """The texts and ids that were purged during the run, which it may not have stored yet."""
    ahead: LRUCache[Address, list[Any]] = field(default_factory=latest_steps)
    """The run's latest writes, which may arrive before a checkpoint that removes what they add."""

    def note_step(self, metadata: Mapping[str, Any], is_bookkeeping: bool) -> bool:
        """Record a step, and return whether it only applied the input or edited the plan."""
        step = metadata["step"]
        is_minor = self.last_step == step - 1 and (is_bookkeeping or self.input_step == step - 1)
        self.last_step, self.input_step = step, step if metadata.get("source") == "input" else None
        return is_minor

    def outlived(self, thread: Thread) -> bool:
        """Whether the thread was deleted under the run, which must then not store it again."""
        if self.born:
            return not thread.stored or thread.row.born != self.born
        if self.born is not None and not thread.tx.exists(thread.id):
            return True
        self.born = thread.row.born
        return False

    def knows(self, erasure: int, checkpoint_id: str) -> bool:
        if erasure <= self.erasures:
            return True
        return erasure in self.learned and self.learned[erasure] <= checkpoint_id


class Runs:
    """The runs in flight, weakly keyed by their stream writers, as LangGraph gives a run no id.

    A purged text thus stays in memory while a run could write it again, and is freed with the run.
    """

    def __init__(self) -> None:
        self.by_writer: WeakKeyDictionary[Any, Run] = WeakKeyDictionary()
        self.by_control: WeakValueDictionary[tuple[str, int], Run] = WeakValueDictionary()
        self.lock = threading.Lock()

    def note_read(
        self, config: RunnableConfig, thread: Thread, saved: CheckpointTuple | None
    ) -> None:
        """Register a run when it first reads its thread, or update it when a subgraph reads."""
        runtime, at = runtime_of(config), Address.of(config)
        if not runtime:
            return
        tasks = {task for task, *_ in saved.pending_writes or ()} if saved else set()
        if not at.ns and not is_from_node(config):
            run = Run(at.thread_id, thread.row.erasures, runtime.control, tasks)
            run.labels = get_checkpoint_metadata(config, {})
            run.born = thread.row.born if thread.stored else "" if saved else None
            with self.lock:
                self.by_writer[runtime.stream_writer] = run
                self.by_control[at.thread_id, id(runtime.control)] = run
        elif at.ns and (known := self.of(config)):
            with self.lock:  # An application may give a later run the same control.
                self.by_writer.setdefault(runtime.stream_writer, known)
            known.tasks |= tasks
            caller = config["configurable"].get("checkpoint_map", {}).get("", "") if saved else ""
            known.recalled_from = max(known.recalled_from, caller)

    def of(self, config: RunnableConfig) -> Run | None:
        """The run that writes with this config. `update_state` and direct calls have none."""
        runtime, at = runtime_of(config), Address.of(config)
        if not runtime or (not at.ns and is_from_node(config)):
            return None
        run = self.by_writer.get(runtime.stream_writer)
        if run and run.thread_id == at.thread_id:
            return run
        return self.by_control.get((at.thread_id, id(runtime.control))) if at.ns else None

    def threads_where(self, filter: Mapping[str, Any]) -> set[str]:
        with self.lock:
            runs = self.by_writer.values()
            return {
                run.thread_id
                for run in runs
                if not run.born and filter.items() <= run.labels.items()
            }

    def on(self, thread_id: str) -> list[Run]:
        with self.lock:
            return [run for run in self.by_writer.values() if run.thread_id == thread_id]
