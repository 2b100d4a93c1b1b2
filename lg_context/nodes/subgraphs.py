"""Keeping the plan of a subgraph that starts afresh on each turn, as the agents of a swarm do.

Its parent hands it the chat and takes back only messages, so it would summarize everything again
each time. So its plan is also saved in a checkpoint namespace of its own, where erasures reach it.
"""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.base import empty_checkpoint

from lg_context.flow import Flow, call
from lg_context.provenance import PLAN
from lg_context.upstream.config import checkpointer_of
from lg_context.window.plan import VERSION, Plan, read_plan
from lg_context.window.window import Window

HANDED = "-handed"
"""This suffix names the last plan whose summary covers only what the parent handed over."""


def parents(config: RunnableConfig) -> list[str]:
    """The namespaces of the graphs around the one that runs this node."""
    namespace: str = config.get("configurable", {}).get("checkpoint_ns", "")
    return namespace.split("|")[:-1]


def resumed(plan: Plan, messages: Sequence[BaseMessage], config: RunnableConfig) -> Flow[Plan]:
    """The state's plan, or in a subgraph that has just started, the one that it last had."""
    # A task's id is in a namespace unless the subgraph keeps its own state between turns.
    starts_afresh = not plan and any(":" in namespace for namespace in parents(config))
    saver = checkpointer_of(config) if starts_afresh else None
    # With no reply yet, this is most likely a subagent's own task, which never comes back.
    if not saver or all(getattr(message, "type", "") != "ai" for message in messages):
        return plan
    ids = {getattr(message, "id", None) for message in messages}
    home = "|".join([*(namespace.partition(":")[0] for namespace in parents(config)), PLAN])
    now = Plan(home=home, handed=messages[-1].id)
    last = yield from _load(saver, home, config)
    if not _covers(last, ids):
        # A supervisor takes back only a worker's last reply, which voids a summary of its steps.
        earlier = yield from _load(saver, home + HANDED, config)
        last = earlier if earlier and _covers(earlier, ids) else last
    if last and not ids.isdisjoint([last["handed"], last.get("cut") or ""]):
        return {**last, **now}
    return now if (yield from _are_the_parents(ids, saver, config)) else plan


def save(before: Plan, after: Window, config: RunnableConfig) -> Flow[None]:
    """Save a plan that came from `resumed`, for the subgraph's next start."""
    if not ((home := after.plan.get("home")) and (saver := checkpointer_of(config))):
        return
    homes, summary = [home], after.summary
    if summary and summary != before.get("summary"):
        is_handed = after.index(summary["sources"][-1]) <= after.index(after.plan["handed"])
        homes += [home + HANDED] * is_handed
    for namespace in homes:
        yield from put(saver, namespace, {PLAN: {**after.plan, "version": VERSION}}, config)


def put(saver: Any, namespace: str, values: dict[str, Any], config: RunnableConfig) -> Flow[None]:
    """Save these values beside the run's own checkpoints, in a namespace that no graph has."""
    checkpoint = empty_checkpoint()
    checkpoint["channel_values"] = values
    checkpoint["channel_versions"] = dict.fromkeys(values, checkpoint["id"])
    metadata = {"source": "update", "step": -1, "parents": {}}
    yield call(
        saver, "put", _at(namespace, config), checkpoint, metadata, checkpoint["channel_versions"]
    )


def _load(saver: Any, namespace: str, config: RunnableConfig) -> Flow[Plan]:
    saved = yield call(saver, "get_tuple", _at(namespace, config))
    return read_plan(saved.checkpoint["channel_values"]) if saved else Plan()


def _covers(plan: Plan, ids: set[Any]) -> bool:
    """Whether the plan has no summary, or one that holds for these messages."""
    summary = plan.get("summary")
    return not summary or (summary["text"] is not None and ids.issuperset(summary["sources"]))


def _are_the_parents(ids: set[Any], saver: Any, config: RunnableConfig) -> Flow[bool]:
    """If these are copies with new ids, no later turn can use their summary, and removing the
    originals would not erase it. A parent that shows no messages gets the benefit of the doubt."""
    saved = yield call(saver, "get_tuple", {"configurable": thread(config, parents(config)[:-1])})
    values = saved.checkpoint["channel_values"].values() if saved else ()
    lists = (value for value in values if isinstance(value, list))
    theirs = {each.id for value in lists for each in value if isinstance(each, BaseMessage)}
    return not theirs or not ids.isdisjoint(theirs)


def thread(config: RunnableConfig, namespaces: list[str]) -> dict[str, Any]:
    return {"thread_id": config["configurable"]["thread_id"], "checkpoint_ns": "|".join(namespaces)}


def _at(namespace: str, config: RunnableConfig) -> RunnableConfig:
    return merge_configs(
        config, {"configurable": thread(config, [namespace]) | {"checkpoint_id": None}}
    )
