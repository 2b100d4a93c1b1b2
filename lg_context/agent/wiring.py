"""The edges between an agent's nodes."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise, takewhile
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode

from lg_context.agent.respond import Respond
from lg_context.flow import Flow
from lg_context.nodes.cache import CacheLookup, CacheStore
from lg_context.nodes.editor import Editor, WindowNode
from lg_context.nodes.forget import Forget
from lg_context.nodes.model import CallModel
from lg_context.nodes.redact import Redact

Leaves = Callable[[Mapping[str, Any]], bool]


def wire(
    builder: StateGraph[Any, Any, Any, Any],
    redact: Redact | None,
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
        entry = Entry(nodes, leaves, to, redact if source in (START, "tools") else None)
        builder.add_conditional_edges(source, entry, entry.targets)

    first, last = START, "cache_store" if lookup else END
    answered = "respond" if respond else last
    opening = {name: node for name, node in (("forget", forget), ("cache_lookup", lookup)) if node}
    for name, node in opening.items():
        builder.add_node(name, node)
        if redact and first == START:
            route = partial(_at_start, redact, name)
            builder.add_conditional_edges(START, route, ["redact_input", name])
            builder.add_node("redact_input", redact).add_edge("redact_input", name)
        else:
            builder.add_edge(first, name)
        first = name
    enter(first, editors, lookup.hit if lookup else None, "respond" if respond else END)
    direct = (
        {tool.name for tool in runner.tools_by_name.values() if tool.return_direct}
        if runner
        else set()
    )
    is_done = partial(_returns_directly, direct) if direct else None
    if redact and (runner or not opening):
        builder.add_node("redact", redact)
        enter("redact", editors, is_done, answered if respond else END)
    for editor, following in pairwise([*editors, model]):
        builder.add_node(editor.get_name(), editor)
        # After Recall, Trim runs only if the prompt is too large, which saves most turns a step.
        if editor.name == "recall":
            enter("recall", editors[-1:])
        else:
            builder.add_edge(editor.get_name(), following.get_name())
    builder.add_node("model", model)
    if runner:
        builder.add_node("tools", runner)
        route = partial(_after_model, answered, respond)
        builder.add_conditional_edges("model", route, sorted({"tools", answered, END}))
        enter("tools", editors, is_done, answered if respond else END)
    else:
        builder.add_edge("model", answered)
    if respond:
        builder.add_node("respond", respond)
        enter("respond", editors, _is_accepted, last)
    if lookup:
        builder.add_node(last, CacheStore(lookup)).add_edge(last, END)


def _at_start(redact: Redact, first: str, state: Mapping[str, Any]) -> str:
    return "redact_input" if redact.due(state) else first


def _after_model(answered: str, respond: Respond | None, state: Mapping[str, Any]) -> str:
    # `update_state` follows this edge too, so the last message may be anything, or missing.
    reply = state["messages"][-1] if state["messages"] else None
    if not isinstance(reply, AIMessage):
        return END
    is_answer = respond.is_answer(reply) if respond else not reply.tool_calls
    return answered if is_answer else "tools"


def _returns_directly(tools: set[str], state: Mapping[str, Any]) -> bool:
    results = list(takewhile(lambda message: message.type == "tool", reversed(state["messages"])))
    return bool(results) and all(
        result.name in tools and result.status != "error" for result in results
    )


def _is_accepted(state: Mapping[str, Any]) -> bool:
    return all(getattr(last, "status", None) != "error" for last in state["messages"][-1:])


class Entry(WindowNode):
    """An edge into the pipeline. It skips nodes with nothing to do, as each costs a checkpoint."""

    name = "next"

    def __init__(
        self, editors: list[Editor], leaves: Leaves | None, to: str, redact: Redact | None
    ) -> None:
        """If `leaves` holds of the state, the edge goes `to` that node instead."""
        super().__init__(editors[0].budget, "messages")
        self.editors, self.leaves, self.to, self.redact = editors, leaves, to, redact
        recall = [editor.name for editor in editors[1:] if editor.name == "recall"]
        self.targets = [editors[0].name, *recall, "model", *([to] if leaves else [])]
        self.targets += ["redact"] if redact else []

    def flow(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Any]:
        if self.redact and self.redact.due(state):
            return "redact"
        if self.leaves and self.leaves(state):
            return self.to
        try:
            window = yield from self.read(state, config)
        except Exception:
            # `update_state` follows this edge with no run's context, which a function of the user's
            # may need. In a run, the first node will raise the same error.
            return self.targets[0]
        due = next((editor.name for editor in self.editors if editor.due(window)), "model")
        return due if due in self.targets else self.targets[0]
