"""Everything assembled, from the same nodes that users compose."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, takewhile
from typing import TYPE_CHECKING, Any, Unpack

from langchain_core.embeddings import Embeddings
from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer

from lg_context.flow import Flow
from lg_context.models import Model, load_model, setting
from lg_context.nodes.base import Node
from lg_context.nodes.editor import Editor, WindowNode
from lg_context.nodes.ladder import Ladder, Options
from lg_context.nodes.model import CallModel
from lg_context.window.budget import Budget
from lg_context.window.plan import ContextState

if TYPE_CHECKING:
    from lg_context.cache import ResponseCache


def build_agent(
    model: Model,
    tools: Sequence[Any] = (),
    system_prompt: str | SystemMessage | None = None,
    max_input_tokens: int | None = None,
    summarizer: Model | None = None,
    embeddings: Embeddings | None = None,
    cache: "ResponseCache | None" = None,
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
        summarizer: A cheaper model for summaries. With none, they are extractive.
        embeddings: Adds meaning to keywords, for recall and tool selection.
        cache: Answers repeated questions before anything else runs.
        options: For `budget`, `select_tools`, `clear`, `summarize`, `recall` and `trim`, a dict
            of that part's keyword arguments, or `False` to leave the node out.
    """
    chat, ladder = load_model(model), Ladder(summarizer, embeddings, options)
    if setting(chat, "tools"):
        raise ValueError("Give the tools to build_agent, and the model without bind_tools.")
    budget = Budget(max_input_tokens, model=chat, **ladder.arguments("budget"))
    runner = None
    hosted = [tool for tool in tools if isinstance(tool, Mapping)]
    if own := [tool for tool in tools if not isinstance(tool, Mapping)]:
        theirs = budget.carrying(None, own).tools
        runner = ToolNode([*own, *(t for t in ladder.tools(budget) if t.name not in theirs)])
    runnable = runner.tools_by_name if runner else {}
    budget = budget.carrying(system_prompt, [*runnable.values(), *hosted])
    editors = ladder.nodes(budget, with_tools=bool(runnable))
    direct = {name for name, tool in runnable.items() if tool.return_direct}

    builder = StateGraph(
        ContextState, context_schema, input_schema=MessagesState, output_schema=MessagesState
    )
    entry = Entry(editors, direct)
    last = END
    if cache is None:
        builder.add_conditional_edges(START, entry, entry.targets)
    else:
        from lg_context.nodes.cache import CacheLookup, CacheStore

        lookup = CacheLookup(cache, chat, tools=tools, system_prompt=system_prompt)
        builder.add_node("cache_lookup", lookup)
        builder.add_node(last := "cache_store", CacheStore(lookup))
        builder.add_edge(START, "cache_lookup")
        builder.add_edge(last, END)
        uncached = Entry(editors, direct, lookup.hit)
        builder.add_conditional_edges("cache_lookup", uncached, [*entry.targets, END])
    nodes = [*editors, CallModel(chat, budget)]
    for node in nodes:
        builder.add_node(str(node.name), node)
    for first, second in pairwise(nodes):
        if first.name == "recall":  # It runs on most turns, and seldom leaves anything to trim.
            after = Entry(editors[-1:], set())
            builder.add_conditional_edges("recall", after, after.targets)
        else:
            builder.add_edge(str(first.name), str(second.name))

    if runner is None:
        builder.add_edge("model", last)
    else:
        builder.add_node("tools", runner)
        builder.add_conditional_edges("model", AfterModel(last), ["tools", last])
        builder.add_conditional_edges("tools", entry, [*entry.targets, *([END] if direct else [])])
    return builder.compile(checkpointer, store=store, name=name)


class Entry(WindowNode):
    """The edge into the ladder. It skips nodes with nothing to do, as each costs a checkpoint."""

    name = "next"

    def __init__(self, editors: list[Editor], direct: set[str], answered: Any = None) -> None:
        super().__init__(editors[0].budget, "messages")
        self.editors, self.direct, self.answered = editors, direct, answered
        names = [editor.name for editor in editors]
        self.targets = list(dict.fromkeys([names[0], *({"recall"} & set(names)), "model"]))

    def flow(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Any]:
        yield from ()
        results = list(takewhile(lambda m: m.type == "tool", reversed(state["messages"])))
        if results and all(m.name in self.direct and m.status != "error" for m in results):
            return END
        if self.answered and self.answered(state):
            return END
        window = self.read(state)
        due = next((editor.name for editor in self.editors if editor.due(window)), "model")
        return due if due in self.targets else self.targets[0]


class AfterModel(Node):
    name = "next"

    def __init__(self, last: str) -> None:
        self.last = last

    def flow(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Any]:
        yield from ()
        return "tools" if getattr(state["messages"][-1], "tool_calls", None) else self.last
