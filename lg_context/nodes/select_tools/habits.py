"""The tools that an agent really calls, as the one list with which all of its threads start.

Tools lead the prompt, so a list that threads share is read from the provider's cache. It is kept as
the metadata of one checkpoint, in a thread of its own, where all workers find it. It holds tools'
names and counts, and nothing that a user said.
"""

import logging
from collections.abc import Callable, Iterable
from typing import Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import empty_checkpoint

from lg_context.flow import Flow, call
from lg_context.nodes.events import report
from lg_context.provenance import PLAN, TOOLS_THREAD
from lg_context.recent import Recent
from lg_context.upstream.config import checkpointer_of

THREADS = 2
"""A tool joins the list once so many threads have called it. Each change voids the shared cache, so
on a full list it takes so many more for every tool that was replaced before."""
CHECKPOINT = "00000000-0000-6000-8000-000000000000"  # Saving under one id overwrites the record.


class Record(TypedDict):
    listed: list[str]
    wanted: dict[str, int]
    """How many threads have called each tool that is not listed."""
    replaced: int


class Habits:
    def __init__(self) -> None:
        self._known = Recent[str, Record](64)
        """The records as this process last saw them, for a graph that has no checkpointer."""

    def read(self, catalogue: str, config: RunnableConfig) -> Flow[Record | None]:
        saved = yield from self._ask("get_tuple", catalogue, config)
        record: Record | None = saved.metadata.get(PLAN) if saved else None
        return record or self._known.get(catalogue)

    def note(
        self,
        catalogue: str,
        called: Iterable[str],
        listed: list[str],
        fits: Callable[[list[str]], bool],
        config: RunnableConfig,
    ) -> Flow[None]:
        """Count a thread's first call of these tools. With no record yet, `listed` starts one."""
        record = (yield from self.read(catalogue, config)) or Record(
            listed=listed, wanted={}, replaced=0
        )
        for name in called:
            record = _after_call(record, name, fits)
        self._known.put(catalogue, record)
        metadata = {"source": "update", "step": -1, "parents": {}, PLAN: record}
        checkpoint = empty_checkpoint() | {"id": CHECKPOINT}
        yield from self._ask("put", catalogue, config, checkpoint, metadata, {})

    def _ask(self, method: str, catalogue: str, config: RunnableConfig, *more: Any) -> Flow[Any]:
        if not (saver := checkpointer_of(config)):
            return None
        at = {"configurable": {"thread_id": TOOLS_THREAD, "checkpoint_ns": catalogue}}
        try:
            return (yield call(saver, method, at, *more))
        except Exception as error:  # A server's own saver may know only the threads that it made.
            report("select_tools", "not_shared", level=logging.WARNING, error=type(error).__name__)


def _after_call(record: Record, name: str, fits: Callable[[list[str]], bool]) -> Record:
    listed, wanted, replaced = [*record["listed"], name], dict(record["wanted"]), record["replaced"]
    if name in record["listed"] or not fits([name]):
        return record
    wanted[name] = wanted.get(name, 0) + 1
    if wanted[name] < THREADS * (1 if fits(listed) else 2 + replaced):
        return Record(listed=record["listed"], wanted=wanted, replaced=replaced)
    del wanted[name]
    while not fits(listed):  # The oldest goes. If it is still in use, it soon comes back.
        listed, replaced = listed[1:], replaced + 1
    return Record(listed=listed, wanted=wanted, replaced=replaced)
