"""`build_agent`: the pipeline's nodes, the model and the tools, wired into a graph."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise, takewhile
from typing import Any, Unpack

from langchain_core.embeddings import Embeddings
from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer

from lg_context.cache import ResponseCache
from lg_context.flow import Flow
from lg_context.models import Model, load_model, setting
from lg_context.nodes.cache import CacheLookup, CacheStore
from lg_context.nodes.editor import Editor, WindowNode
from lg_context.nodes.model import CallModel
from lg_context.pipeline import Options, Pipeline, arguments, check, own_tools
from lg_context.window.budget import Budget
from lg_context.window.plan import ContextState

MOST_STEPS = 9_999
"""As for `create_agent`. Without a limit of its own, an agent in a tool would get one of 25."""
Ends = Callable[[Mapping[str, Any]], bool]


def build_agent(
    model: Model,
    tools: Sequence[Any] = (),
    system_prompt: str | SystemMessage | None = None,
    max_input_tokens: int | None = None,
    summarizer: Model | None = None,
    embeddings: Embeddings | None = None,
    cache: ResponseCache | None = None,
    checkpointer: Checkpointer = None,
    *,
    store: BaseStore | None = None,
    context_schema: type[Any] | None = None,
    name: str | None = None,
    **options: Unpack[Options],
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """A tool-calling agent with a managed window. Its input and output are `{"messages": [...]}`.

    Args:
        tools: Tools and functions, which the agent runs, and dicts, which the provider does.
        max_input_tokens: By default, from the model's profile.
        summarizer: A cheaper model for summaries. With none, they are a log.
        embeddings: Adds meaning to keywords, for recall and tool selection.
        cache: Answers repeated questions before anything else runs.
        options: For `budget`, `select_tools`, `clear`, `summarize`, `recall` and `trim`, a dict
            of that part's keyword arguments, or `False` to leave the node out.
    """
    check(options)
    chat = load_model(model)
    if setting(chat, "tools"):
        raise ValueError("Give the tools to build_agent, and the model without bind_tools.")
    budget = Budget(max_input_tokens, model=chat, **arguments(options, "budget"))
    runner = None
    hosted = [tool for tool in tools if isinstance(tool, Mapping)]
    if own := [tool for tool in tools if not isinstance(tool, Mapping)]:
        theirs = budget.carrying(None, own).tools
        ours = own_tools(budget, embeddings, options)
        runner = ToolNode([*own, *(tool for tool in ours if tool.name not in theirs)])
    runnable = runner.tools_by_name if runner else {}
    budget = budget.carrying(system_prompt, [*runnable.values(), *hosted])
    editors = Pipeline(budget, summarizer, embeddings, options, with_tools=bool(runnable)).nodes
    lookup = None
    if cache is not None:
        lookup = CacheLookup(cache, chat, tools=tools, system_prompt=system_prompt)
    builder = StateGraph(
        ContextState, context_schema, input_schema=MessagesState, output_schema=MessagesState
    )
    _wire(builder, lookup, editors, CallModel(chat, budget), runner)
    graph = builder.compile(checkpointer, store=store, name=name)
    return graph.with_config(recursion_limit=MOST_STEPS)


def _wire(
    builder: StateGraph[Any, Any, Any, Any],
    lookup: CacheLookup | None,
    editors: list[Editor],
    model: CallModel,
    runner: ToolNode | None,
) -> None:
    def enter(source: str, nodes: list[Editor], ends: Ends | None = None) -> None:
        entry = Entry(nodes, ends)
        builder.add_conditional_edges(source, entry, entry.targets)

    if lookup:
        builder.add_node("cache_lookup", lookup).add_edge(START, "cache_lookup")
        enter("cache_lookup", editors, lookup.hit)
    else:
        enter(START, editors)
    for node, following in pairwise([*editors, model]):
        builder.add_node(node.get_name(), node)
        # After Recall, Trim runs only if the prompt is too large, which saves most turns a step.
        if node.name == "recall":
            enter("recall", editors[-1:])
        else:
            builder.add_edge(node.get_name(), following.get_name())
    builder.add_node("model", model)
    last = "cache_store" if lookup else END
    if runner:
        direct = {name for name, tool in runner.tools_by_name.items() if tool.return_direct}
        builder.add_node("tools", runner)
        builder.add_conditional_edges("model", partial(_after_model, last), ["tools", last])
        enter("tools", editors, partial(_returns_directly, direct) if direct else None)
    else:
        builder.add_edge("model", last)
    if lookup:
        builder.add_node(last, CacheStore(lookup)).add_edge(last, END)


def _after_model(last: str, state: Mapping[str, Any]) -> str:
    return "tools" if getattr(state["messages"][-1], "tool_calls", None) else last


def _returns_directly(tools: set[str], state: Mapping[str, Any]) -> bool:
    results = takewhile(lambda message: message.type == "tool", reversed(state["messages"]))
    return all(result.name in tools and result.status != "error" for result in results)


class Entry(WindowNode):
    """An edge into the pipeline. It skips nodes with nothing to do, as each costs a checkpoint."""

    name = "next"

    def __init__(self, editors: list[Editor], ends: Ends | None) -> None:
        super().__init__(editors[0].budget, "messages")
        self.editors, self.ends = editors, ends
        recall = [editor.name for editor in editors[1:] if editor.name == "recall"]
        self.targets = [editors[0].name, *recall, "model", *([END] if ends else [])]

    def flow(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Any]:
        yield from ()
        if self.ends and self.ends(state):
            return END
        window = self.read(state)
        due = next((editor.name for editor in self.editors if editor.due(window)), "model")
        return due if due in self.targets else self.targets[0]
