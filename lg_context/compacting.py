"""Summarizing a thread when the application asks for it."""

from copy import copy
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import END

from lg_context.flow import Flow, arun, call, off_loop, run
from lg_context.nodes.summarize import Summarize
from lg_context.pipeline import pipeline_of
from lg_context.provenance import PLAN
from lg_context.upstream.config import with_context


def compact(
    graph: Any, config: RunnableConfig, focus: str | None = None, *, context: Any = None
) -> int:
    """Summarize a thread now, with the graph's own `Summarize`. Returns the tokens freed.

    The user's words, what is pinned and the latest step stay, or else the node's `keep`.

    Args:
        graph: A compiled graph with a checkpointer, and a `Summarize` node or `ContextMiddleware`.
        focus: What the summary should say most about. It needs a summarizer.
        context: What a run would be given, if the model or the system prompt depends on it.

    Raises:
        ValueError: The thread is empty or paused, or the graph has nothing that summarizes.
        RuntimeError: The summarizer failed. The thread is as it was.
    """
    return run(_compact(graph, config, focus, context))


async def acompact(
    graph: Any, config: RunnableConfig, focus: str | None = None, *, context: Any = None
) -> int:
    """The async form of `compact`."""
    return await arun(off_loop(_compact(graph, config, focus, context)))


def _compact(graph: Any, config: RunnableConfig, focus: str | None, context: Any) -> Flow[int]:
    if focus is not None and not isinstance(focus, str):
        raise TypeError(f"focus must be a string, not {type(focus).__name__}.")
    node = _summarize_of(graph)
    state = yield call(graph, "get_state", config)
    if not state.values.get(node.messages_key):
        raise ValueError("This thread has no messages. Check the config's thread_id.")
    if state.next:
        raise ValueError(
            f"This thread is paused or running, with {state.next[0]!r} still to run, and an update "
            "could lose that step. Compact it once the run has ended. If you imported the chat, "
            "give update_state the graph's last node as as_node."
        )
    if state.values.get(PLAN, {}).get("masked"):
        raise ValueError(
            "Other middleware changes this thread's messages before a model reads them, and from "
            "outside a run the summarizer would read them unchanged. Give the model compact_tool()."
        )
    before = yield from node.read(
        state.values, with_context(config, context), planned=not node.persist
    )
    after = yield from node.compact(before, config, focus, strict=True)
    if update := (yield from node.update(state.values, before, after, {})):
        saved = yield call(graph, "update_state", state.config, update)
        # An update follows the last node's edges again, which may lead back into the graph.
        if (yield call(graph, "get_state", saved)).next:
            yield call(graph, "update_state", saved, None, END)
    return max(0, before.tokens - after.tokens)


def _summarize_of(graph: Any) -> Summarize:
    """The graph's node that summarizes, with the budget of the prompts that the graph makes."""
    for node in (getattr(each, "bound", None) for each in getattr(graph, "nodes", {}).values()):
        if isinstance(node, Summarize):
            return node
        # Middleware is no node, but its tools are in one.
        for pipeline in filter(None, map(pipeline_of, getattr(node, "tools_by_name", {}).values())):
            for editor in pipeline.nodes:
                if isinstance(editor, Summarize):
                    editor = copy(editor)
                    # Before this process's first call, the middleware does not know its model.
                    editor.budget = pipeline.budget.with_model(
                        None if pipeline.budget.model_varies else pipeline.budget.model
                    )
                    return editor
    raise ValueError(
        "compact needs a compiled graph with a Summarize node or ContextMiddleware of its own, "
        "and not only in a subgraph. In there, give the model compact_tool()."
    )
