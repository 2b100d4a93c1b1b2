"""The edges between an agent's nodes."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise, takewhile
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode

from lg_context.agent.respond import Respond
from lg_context.flow import Flow
from lg_context.nodes.cache import CacheLookup, CacheStore
from lg_context.nodes.editor import Editor, WindowNode
from lg_context.nodes.forget import Forget
from lg_context.nodes.model import CallModel

Leaves = Callable[[Mapping[str, Any]], bool]


def wire(
    builder: StateGraph[Any, Any, Any, Any],
    forget: Forget | None,
    lookup: CacheLookup | None,
    editors: list[Editor],
    model: CallModel,
    runner: ToolNode | None,
    respond: Respond | None,
) -> None:
    def enter(
        source: str, nodes: list[Editor], leaves: Leaves | None = None, to: str = END
    ) -> None:
        entry = Entry(nodes, leaves, to)
        builder.add_conditional_edges(source, entry, entry.targets)

    first, last = START, "cache_store" if lookup else END
    answered = "respond" if respond else last
    for name, node in (("forget", forget), ("cache_lookup", lookup)):
        if node:
            builder.add_node(name, node).add_edge(first, name)
            first = name
    enter(first, editors, lookup.hit if lookup else None, "respond" if respond else END)
    for editor, following in pairwise([*editors, model]):
        builder.add_node(editor.get_name(), editor)
        # After Recall, Trim runs only if the prompt is too large, which saves most turns a step.
        if editor.name == "recall":
            enter("recall", editors[-1:])
        else:
            builder.add_edge(editor.get_name(), following.get_name())
    builder.add_node("model", model)
    if runner:
        direct = {name for name, tool in runner.tools_by_name.items() if tool.return_direct}
        builder.add_node("tools", runner)
        route = partial(_after_model, answered, respond)
        builder.add_conditional_edges("model", route, ["tools", answered])
        enter("tools", editors, partial(_returns_directly, direct) if direct else None)
    else:
        builder.add_edge("model", answered)
    if respond:
        builder.add_node("respond", respond)
        enter("respond", editors, _is_accepted, last)
    if lookup:
        builder.add_node(last, CacheStore(lookup)).add_edge(last, END)


def _after_model(answered: str, respond: Respond | None, state: Mapping[str, Any]) -> str:
    reply = state["messages"][-1]
    is_answer = respond.is_answer(reply) if respond else not getattr(reply, "tool_calls", None)
    return answered if is_answer else "tools"


def _returns_directly(tools: set[str], state: Mapping[str, Any]) -> bool:
    results = takewhile(lambda message: message.type == "tool", reversed(state["messages"]))
    return all(result.name in tools and result.status != "error" for result in results)


def _is_accepted(state: Mapping[str, Any]) -> bool:
    return getattr(state["messages"][-1], "status", None) != "error"


class Entry(WindowNode):
    """An edge into the pipeline. It skips nodes with nothing to do, as each costs a checkpoint."""

    name = "next"

    def __init__(self, editors: list[Editor], leaves: Leaves | None, to: str) -> None:
        """If `leaves` holds of the state, the edge goes `to` that node instead."""
        super().__init__(editors[0].budget, "messages")
        self.editors, self.leaves, self.to = editors, leaves, to
        recall = [editor.name for editor in editors[1:] if editor.name == "recall"]
        self.targets = [editors[0].name, *recall, "model", *([to] if leaves else [])]

    def flow(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Any]:
        if self.leaves and self.leaves(state):
            return self.to
        window = yield from self.read(state, config)
        due = next((editor.name for editor in self.editors if editor.due(window)), "model")
        return due if due in self.targets else self.targets[0]
