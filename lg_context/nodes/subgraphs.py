"""Keeping the plan of a subgraph that starts afresh on each turn, as the agents of a swarm do.

Its parent hands it the chat and takes back only messages, so it would summarize everything again
each time. So its plan is also saved in a checkpoint namespace of its own, where erasures reach it.
"""

import zlib
from collections.abc import Sequence

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.base import empty_checkpoint

from lg_context.flow import Flow, call
from lg_context.provenance import PLAN
from lg_context.upstream.config import checkpointer_of
from lg_context.window.plan import VERSION, Plan, read_plan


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
    # One subgraph may be given several conversations, which their first messages tell apart.
    first = zlib.crc32(str(messages[0].id).encode(errors="replace"))
    path = (namespace.partition(":")[0] for namespace in parents(config))
    home = "|".join([*path, f"{PLAN}-{first:08x}"])
    saved = yield call(saver, "get_tuple", _at(home, config))
    return {**(read_plan(saved.checkpoint["channel_values"]) if saved else {}), "home": home}


def save(plan: Plan, config: RunnableConfig) -> Flow[None]:
    """Save a plan that came from `resumed`, for the subgraph's next start."""
    if not ((home := plan.get("home")) and (saver := checkpointer_of(config))):
        return
    checkpoint = empty_checkpoint()
    checkpoint["channel_values"] = {PLAN: {**plan, "version": VERSION}}
    checkpoint["channel_versions"] = {PLAN: checkpoint["id"]}
    metadata = {"source": "update", "step": -1, "parents": {}}
    yield call(
        saver, "put", _at(home, config), checkpoint, metadata, checkpoint["channel_versions"]
    )


def _at(home: str, config: RunnableConfig) -> RunnableConfig:
    return merge_configs(config, {"configurable": {"checkpoint_ns": home, "checkpoint_id": None}})
