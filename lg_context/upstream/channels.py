"""The names of LangGraph's own channels, namespaces and metadata, as checkpoints store them."""

from collections.abc import Mapping
from typing import Any

START = "__start__"
RESUME = "__resume__"
PREVIOUS = "__previous__"
"""The channel that holds what a functional-API workflow saved in its last run."""
TASKS = "__pregel_tasks"
"""The channel that holds the `Send` packets for the next step."""
TRIGGERS = (START, "branch:to:", "join:")
"""The name prefixes of the channels that make a node run."""
OVERWRITE = "__overwrite__"
PENDING_SENDS = "__pending_sends__"
"""Our name for a checkpoint's `pending_sends`, which older releases of LangGraph wrote."""
COMMAND_TASK = "00000000-0000-0000-0000-000000000000"
"""The task id under which LangGraph stores the writes of a `Command` given as input."""
FORK = "__copy__"
"""Passing this as `as_node` to `update_state` makes a copy of the given checkpoint."""
DELTAS = "counters_since_delta_snapshot"
"""The key of a checkpoint's metadata that lists its DeltaChannels."""
BOOKKEEPING = {
    *(DELTAS, "source", "step", "parents", "run_id", "copied_from_run_id", "thread_id"),
    *("checkpoint_ns", "langgraph_checkpoint_ns", "langgraph_node", "langgraph_step"),
}
"""The keys of a checkpoint's metadata that do not come from the application."""


def is_internal(channel: str) -> bool:
    return channel.startswith("__")


def is_state(channel: str) -> bool:
    """Whether a channel is a key of the application's state."""
    return not (is_internal(channel) or channel.startswith(TRIGGERS))


def is_overwrite(fields: Mapping[Any, Any]) -> bool:
    """Whether these are the fields of an `Overwrite`, as an object or as a dict."""
    return OVERWRITE in fields or (
        isinstance(kind := fields.get("type"), str) and kind == OVERWRITE
    )


def has_own_memory(namespace: str) -> bool:
    """Whether a namespace has no task id, as for a subgraph with `checkpointer=True`."""
    return ":" not in namespace


def is_within(namespace: str, outer: str) -> bool:
    """Whether `namespace` is `outer` or nested in it. `node|1` is a sibling of `node`."""
    inner = namespace.removeprefix(f"{outer}|")
    return namespace == outer or (inner != namespace and not inner.partition("|")[0].isdigit())
