"""The names of LangGraph's own channels and metadata, as checkpoints store them."""

START = "__start__"
RESUME = "__resume__"
PREVIOUS = "__previous__"
"""Holds what a workflow of the functional API saved in its last run."""
OVERWRITE = "__overwrite__"
DELTAS = "counters_since_delta_snapshot"
"""The key of a checkpoint's metadata that lists its DeltaChannels."""
BOOKKEEPING = {
    *(DELTAS, "source", "step", "parents", "run_id", "copied_from_run_id", "thread_id"),
    *("checkpoint_ns", "langgraph_checkpoint_ns", "langgraph_node", "langgraph_step"),
}
"""The keys of a checkpoint's metadata that do not come from the application."""


def is_internal(channel: str) -> bool:
    return channel.startswith("__")
