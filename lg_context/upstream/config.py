"""What LangGraph puts into a run's config without documenting it."""

import re
from collections.abc import Mapping
from typing import Any

from langgraph.channels import BaseChannel
from langgraph.runtime import Runtime

from lg_context.upstream import UpstreamError

CHECKPOINTER = "__pregel_checkpointer"
RUNTIME = "__pregel_runtime"
READ = "__pregel_read"
TASK_ID = "__pregel_task_id"
START_PATH = "~__pregel_pull, __start__"
"""The task path of the step that applies a run's input."""
UPDATE_PATH = "~__interrupt__"
"""The prefix of the task path of a write made by `update_state`."""


_NOT_THE_USERS = re.compile(
    r"__|checkpoint_|langgraph_|langsmith|x-|(?:thread|run|graph|assistant|cron|request)_id$"
    r"|(?:user-agent|host|origin|referer|baggage|traceparent|tracestate)$"
)
"""The keys that LangGraph and its server put into `configurable`, with a request's headers."""


def own_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The values that the application has put into a run's `configurable`."""
    given = config.get("configurable", {}).items()
    return {key: value for key, value in given if not _NOT_THE_USERS.match(key)}


def checkpointer_of(config: Mapping[str, Any]) -> Any:
    """The checkpointer of the graph that runs a node, or None if it has none."""
    return _of_node(config, CHECKPOINTER)


def runtime_of(config: Mapping[str, Any]) -> Runtime[Any] | None:
    """The `Runtime` of the run that this config belongs to, or None outside a run."""
    runtime: Runtime[Any] | None = _of_node(config, RUNTIME)
    return runtime


def context_of(config: Mapping[str, Any]) -> Any:
    return getattr(runtime_of(config), "context", None)


def run_of(config: Mapping[str, Any]) -> Any:
    """An object that the nodes of one run share, and that a resumed run does not."""
    return getattr(runtime_of(config), "control", None)


def is_time_travel(config: Mapping[str, Any]) -> bool:
    """Whether the caller named the checkpoint that this run started from."""
    return bool((config.get("metadata") or {}).get("checkpoint_id"))


def with_context(config: Any, context: Any) -> Any:
    """A config for work outside a run, from which `runtime_of` reads this context."""
    return {**config, "configurable": {**config["configurable"], RUNTIME: Runtime(context=context)}}


def channels_of(config: Mapping[str, Any]) -> Mapping[str, BaseChannel[Any, Any, Any]]:
    """The channels of the graph that runs a node, or none outside a graph."""
    read = _of_node(config, READ)
    channels: Mapping[str, BaseChannel[Any, Any, Any]] = read.args[1] if read else {}
    return channels


def is_from_node(config: Mapping[str, Any]) -> bool:
    """Whether a checkpointer is called from inside a node, and not by a run's own loop."""
    return TASK_ID in config.get("configurable", {})


def _of_node(config: Mapping[str, Any], key: str) -> Any:
    given = config.get("configurable", {})
    # Every node's config has `key`, so if it is missing there, LangGraph has changed.
    in_node = "langgraph_node" in (config.get("metadata") or ()) and "checkpoint_map" in given
    if in_node and key not in given:
        raise UpstreamError(f"LangGraph's {key} in a node's config")
    return given.get(key)
