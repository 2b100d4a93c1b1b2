"""Ours and the peers, each as an agent over the same model, tools and budget."""

import os
from functools import partial
from tempfile import TemporaryDirectory

from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    SummarizationMiddleware,
    before_model,
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from lg_context import build_agent


def _agent(stage, *middleware):
    return create_agent(
        stage.model,
        stage.tools,
        system_prompt=stage.system,
        middleware=middleware,
        checkpointer=InMemorySaver(),
    )


def unmanaged(stage, budget, summarizer):
    return _agent(stage)


def langchain_documented(stage, budget, summarizer):
    return _agent(
        stage,
        SummarizationMiddleware(summarizer, trigger=("tokens", int(0.75 * budget))),
        ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=budget // 2)]),
    )


def langchain_tuned(stage, budget, summarizer, *before):
    trigger, keep = ("tokens", int(0.75 * budget)), ("tokens", int(0.15 * budget))
    return _agent(stage, *before, SummarizationMiddleware(summarizer, trigger=trigger, keep=keep))


def headroom(stage, budget, summarizer):
    """Its LangGraph step on each new result. It holds no budget, so tuned LangChain follows it."""
    os.environ.update(HEADROOM_OFFLINE="1", HEADROOM_TELEMETRY="off", HEADROOM_STATELESS="1")
    from headroom.integrations.langchain.langgraph import compress_tool_messages

    @before_model
    def compress(state, runtime):
        messages = state["messages"]
        new = messages[max((at for at, m in enumerate(messages) if m.type == "ai"), default=0) :]
        pairs = zip(new, compress_tool_messages(new).messages, strict=True)
        return {"messages": [old.model_copy(update={"content": m.content}) for old, m in pairs]}

    return langchain_tuned(stage, budget, summarizer, compress)


def pydantic_tiered(stage, budget, summarizer):
    from benchmarks.pydantic_peer import Tiered

    return Tiered(stage, budget, summarizer)


def deepagents(stage, budget, summarizer):
    """Its own defaults, from a profile that gives the budget as the window."""
    from deepagents.backends import FilesystemBackend
    from deepagents.middleware.summarization import create_summarization_middleware

    summarizer.profile = {"max_input_tokens": budget}
    stage.folder = TemporaryDirectory()
    files = FilesystemBackend(stage.folder.name, virtual_mode=True)
    return _agent(stage, create_summarization_middleware(summarizer, files))


def langmem(stage, budget, summarizer):
    from langmem.short_term import SummarizationNode

    class State(MessagesState):
        context: dict
        summarized_messages: list

    def answer(state):
        system = [("system", stage.system)] if stage.system else []
        return {"messages": [model.invoke([*system, *state["summarized_messages"]])]}

    model = stage.model.bind_tools(stage.tools)
    node = SummarizationNode(
        model=summarizer, max_tokens=budget, max_tokens_before_summary=int(0.75 * budget)
    )
    builder = StateGraph(State).add_sequence([("summarize", node), ("model", answer)])
    builder.add_node("tools", ToolNode(stage.tools))
    builder.add_edge(START, "summarize").add_edge("tools", "summarize")
    builder.add_conditional_edges("model", tools_condition)
    return builder.compile(checkpointer=InMemorySaver())


def ours(stage, limit, summarizer, **options):
    saver = InMemorySaver()
    return build_agent(
        stage.model, stage.tools, stage.system, limit, summarizer, checkpointer=saver, **options
    )


def ours_with_a_log(stage, budget, summarizer):
    return ours(stage, budget, None)


POLICIES = {
    "No management": unmanaged,
    "LangChain as documented": langchain_documented,
    "LangChain tuned": langchain_tuned,
    "langmem": langmem,
    "deepagents": deepagents,
    "pydantic-ai-harness, tiered": pydantic_tiered,
    "Headroom, then LangChain tuned": headroom,
    "lg-context": ours,
    "lg-context, fidelity": partial(ours, budget={"prefer": "fidelity"}),
    "lg-context, no summarizer": ours_with_a_log,
}
