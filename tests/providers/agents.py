"""One agent, put together in each of the ways that users can."""

from langchain.agents import create_agent
from langchain_core.messages import SystemMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from lg_context import (
    Budget,
    ClearToolResults,
    ContextMiddleware,
    ContextState,
    Summarize,
    Trim,
    build_agent,
    model_input,
)
from tests.providers.servers.base import Say
from tests.support import scripted, send, words

WAYS = ["build_agent", "middleware", "own node", "persist"]
SYSTEM = f"You are a travel agent. {words(60)}"
SUMMARY = "Notes on the trip so far."


@tool(response_format="content_and_artifact")
def search(query: str = "", size: int = 0):
    """Search the web."""
    return f"found {words(size)}", {"note": "private artifact"}


def agent(way, model, limit=3000, tools=(search,), clear=None, summarize=None, **options):
    """`clear` and `summarize` are options of those nodes, or `False` for none."""
    summarizer, saver = scripted(SUMMARY), InMemorySaver()
    given = {"clear": clear, "summarize": summarize}
    options |= {name: value for name, value in given.items() if value is not None}
    if way == "build_agent":
        return build_agent(model, tools, SYSTEM, limit, summarizer, checkpointer=saver, **options)
    if way == "middleware":
        middleware = [ContextMiddleware(limit, summarizer=summarizer, **options)]
        return create_agent(
            model, tools, system_prompt=SYSTEM, middleware=middleware, checkpointer=saver
        )
    persist, budget = way == "persist", Budget(limit, system_prompt=SYSTEM, tools=tools)
    nodes = [Trim(budget, persist=persist)]
    if summarize is not False:
        nodes.insert(0, Summarize(summarizer, budget, persist=persist, **(summarize or {})))
    if clear is not False:
        nodes.insert(0, ClearToolResults(budget, persist=persist, **(clear or {})))
    bound = model.bind_tools(tools)

    def call_model(state):
        messages = state["messages"] if persist else model_input(state)
        return {"messages": [bound.invoke([SystemMessage(SYSTEM), *messages])]}

    builder = StateGraph(MessagesState if persist else ContextState)
    builder.add_sequence([*((node.name, node) for node in nodes), ("model", call_model)])
    builder.add_node("tools", ToolNode(tools))
    builder.add_edge(START, nodes[0].name)
    builder.add_conditional_edges("model", tools_condition)
    builder.add_edge("tools", nodes[0].name)
    return builder.compile(checkpointer=saver)


def turn(graph, provider, *says, how="sync", text=None):
    """One request, after which the model does what `says` and then answers."""
    provider.script.extend([*says, answer := Say()])
    state = send(graph, text or f"request{answer.number} {words(30)}", how)
    assert state["messages"][-1].text == answer.text
    return state


def loop(steps, **fields):
    return [Say(calls=1 + step % 2, **fields) for step in range(steps)]
