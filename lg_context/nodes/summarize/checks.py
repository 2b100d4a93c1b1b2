"""Noticing that a summary's sources were edited, or that a subgraph would lose its summary."""

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from lg_context.flow import Flow, call
from lg_context.messages.content import content_hashes
from lg_context.nodes.editor import parents
from lg_context.provenance import erased
from lg_context.recent import Recent
from lg_context.upstream.config import checkpointer_of
from lg_context.window.compaction import memory
from lg_context.window.steps import Step
from lg_context.window.window import Window

_verified = Recent[str, int](10_000)
"""For each summary, a quick hash of its part of the thread when its checksum was last compared."""


def is_edited(window: Window) -> bool:
    """Whether a message has another text than it had when it was summarized."""
    if (record := window.summary) is None or "checksum" not in record:
        return False
    end = window.index(record["sources"][-1]) + 1
    now, name = hash(tuple(content_hashes(window.messages[:end]))), record["lg_context_derived"]
    if _verified.get(name) != now:
        if memory.checksum_of(window, record) != record["checksum"]:
            return True
        _verified.put(name, now)
    return False


def without_edited(window: Window) -> Window:
    """The window, with a summary and a ledger of edited messages treated as if erased."""
    if not (window.summary and is_edited(window)):
        return window
    return window.edit(
        summary=erased(window.summary), ledger=window.ledger and erased(window.ledger)
    )


def check_kept(window: Window, leaving: list[Step], config: RunnableConfig) -> Flow[None]:
    """Refuse a subgraph that forgets its plan, as it would summarize the same turns every time."""
    namespaces, settings = parents(config), config.get("configurable", {})
    afresh = any(":" in namespace for namespace in namespaces) and not window.plan.get("shared")
    earlier = {window.messages[step.start].id for step in leaving if step.start < window.request}
    if not (afresh and earlier and (saver := checkpointer_of(config))):
        return
    parent = {"thread_id": settings["thread_id"], "checkpoint_ns": "|".join(namespaces[:-1])}
    saved = yield call(saver, "get_tuple", {"configurable": parent})
    theirs = saved.checkpoint["channel_values"].values() if saved else ()
    lists = (value for value in theirs if isinstance(value, list))
    if any(isinstance(m, BaseMessage) and m.id in earlier for value in lists for m in value):
        raise ValueError(
            "This subgraph forgets its summary after each turn. Compile it with "
            "checkpointer=True, or build both it and its parent on ContextState."
        )
