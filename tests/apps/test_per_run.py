"""Models and system prompts that each run chooses, and models that take over from another."""

from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain.chat_models import init_chat_model
from langchain_core.runnables import ConfigurableField
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from lg_context import (
    Budget,
    CallModel,
    ContextMiddleware,
    ContextState,
    ResponseCache,
    Trim,
    build_agent,
    compact,
    model_input,
)
from lg_context.flow import run
from lg_context.nodes.per_run import budget_for
from tests.support import THREAD, assert_valid, chat, pipeline, scripted, send, text_of, user, words

count = Budget(100_000).count
DOCUMENTS = words(1500)


@dataclass
class Plan:
    name: str


class WithDocuments(MessagesState):
    documents: str


class OwnState(ContextState):
    documents: str


def sized(window, script="OK."):
    return scripted(script, profile={"max_input_tokens": window, "max_output_tokens": 100})


def down(_):
    raise ConnectionError("The provider is down.")


def look(q: str) -> str:
    """Look something up."""
    return q


def instructions(state, runtime):
    return f"Answer from these: {state['documents']}"


@pytest.mark.parametrize("way", ["build_agent", "CallModel", "own node", "made in the node"])
def test_documents_in_the_system_prompt_are_counted(way):
    model, budget = scripted(), Budget(3000, system_prompt=instructions)

    def own(state):
        if way == "own node":
            return {"messages": [model.invoke(model_input(state, budget))]}
        prompt = model_input(state, Budget(3000), system_prompt=instructions(state, None))
        return {"messages": [model.invoke(prompt)]}

    if way == "build_agent":
        graph = build_agent(model, [], instructions, 3000, state_schema=WithDocuments)
    else:
        last = CallModel(model, budget) if way == "CallModel" else own
        builder = StateGraph(OwnState).add_sequence([("trim", Trim(budget)), ("model", last)])
        graph = builder.add_edge(START, "trim").compile()

    result = graph.invoke({"messages": [*chat(30), user("Well?")], "documents": DOCUMENTS})

    assert result["documents"] == DOCUMENTS
    assert DOCUMENTS in model.prompts[0][0].text
    assert 1600 < count(model.prompts[0]) <= 3000


@pytest.mark.parametrize("size", [None, 9000])
def test_each_run_gets_a_prompt_for_the_model_that_it_chooses(size):
    models = {"free": sized(2000), "paid": sized(20_000)}
    graph = build_agent(lambda _, runtime: models[runtime.context.name], [look], None, size)
    for name in models:
        graph.invoke({"messages": [*chat(40), user("Well?")]}, context=Plan(name))
    assert count(models["free"].prompts[0]) <= 1900
    assert count(models["paid"].prompts[0]) > 2000
    assert all(model.offered[0] for model in models.values())


async def test_the_functions_may_be_async_in_an_async_run():
    model = sized(2000)

    async def choose(state, runtime):
        return model

    async def say(state, runtime):
        return "Be brief."

    graph = build_agent(choose, system_prompt=say)
    await graph.ainvoke({"messages": "Hi."})
    assert model.prompts[0][0].text == "Be brief."
    with pytest.raises(TypeError, match="choose is async"):
        graph.invoke({"messages": "Hi."})


def test_a_function_gets_a_pydantic_state_as_it_is():
    class State(BaseModel):
        messages: list
        topic: str = "tides"

    model = scripted()
    node = CallModel(model, Budget(900, system_prompt=lambda state, _: state.topic))
    node.invoke(State(messages=[user("Hi.")]))
    assert model.prompts[0][0].text == "tides"


def test_a_function_with_other_parameters_is_refused_at_once():
    with pytest.raises(TypeError, match="lambda state, runtime"):
        build_agent(sized(2000), system_prompt=lambda state: "")


def test_the_cache_is_keyed_by_the_prompt_as_it_was_made(tmp_path):
    model, cache = scripted(lambda prompt: prompt[0].text), ResponseCache(tmp_path / "cache.db")
    graph = build_agent(model, [], instructions, 3000, cache=cache, state_schema=WithDocuments)
    for name in ("Ann's", "Bob's", "Ann's"):
        assert name in graph.invoke({"messages": "?", "documents": name})["messages"][-1].text
    assert len(model.prompts) == 2


def test_a_configurable_model_has_the_window_of_the_one_that_the_run_picks():
    def window(model, /, **picked):
        return run(budget_for(Budget(model=model), {}, {"configurable": picked})).max_input_tokens

    named = init_chat_model("gpt-5.6", configurable_fields=("model",), api_key="test")
    own = ChatOpenAI(model="gpt-5.6", api_key="test")
    fields = own.configurable_fields(model_name=ConfigurableField(id="model"))
    either = own.configurable_alternatives(ConfigurableField(id="model"), small=sized(2000))
    for model in (named, fields, fields.with_retry()):
        assert (window(model), window(model, model="gpt-4o")) == (1_050_000, 128_000)
    assert window(either, model="small") == 2000


@pytest.mark.parametrize("how", ["sync", "async"])
@pytest.mark.parametrize("size", [None, 9000])
@pytest.mark.parametrize("way", ["agent", "wrapped", "ours first", "ours last", "summarizer"])
def test_a_fallback_gets_a_prompt_for_its_own_window(way, size, how):
    first, second, saver = sized(20_000, down), sized(2000), InMemorySaver()
    both, theirs = first.with_fallbacks([second]), ModelFallbackMiddleware(second)
    ours = ContextMiddleware(size, summarizer=scripted("Notes.") if way == "summarizer" else None)
    if way == "agent":
        graph = build_agent(both, [look], None, size, checkpointer=saver)
    else:
        listed = {"wrapped": [ours], "ours last": [theirs, ours]}.get(way, [ours, theirs])
        model = both if way == "wrapped" else first
        graph = create_agent(model, [look], middleware=listed, checkpointer=saver)

    send(graph, [*chat(40), user("Well?")], how)

    assert count(first.prompts[0]) > 2000
    assert Budget(9000, tools=second.offered[0]).count(second.prompts[0]) <= 1900
    assert "Well?" in text_of(second.prompts[0])
    assert_valid(second.prompts[0])


def test_a_fallback_with_no_profile_gets_the_first_models_prompt():
    second = scripted()
    send(pipeline(CallModel(sized(2000, down).with_fallbacks([second]))), [*chat(40), user("?")])
    assert 500 < count(second.prompts[0]) <= 1900


def test_a_chosen_model_that_has_tools_bound_is_offered_only_those():
    model, tools = (
        scripted(),
        [StructuredTool.from_function(look, name=f"t{n}") for n in range(150)],
    )
    build_agent(lambda *_: model.bind_tools(tools[7:8]), tools, None, 3000).invoke(
        {"messages": "?"}
    )
    assert [tool["function"]["name"] for tool in model.offered[0]] == ["t7"]


def test_a_prompt_that_needs_the_runs_context_lets_the_thread_be_updated_and_compacted():
    def greeting(state, runtime):
        return runtime.context.name

    graph = build_agent(scripted(), [look], greeting, 9000, checkpointer=InMemorySaver())
    graph.invoke({"messages": [*chat(20), user("?")]}, THREAD, context=Plan("free"))
    assert compact(graph, THREAD, context=Plan("free")) > 0
    graph.update_state(THREAD, {"messages": [user("More.")]}, as_node="tools")
    assert graph.invoke(None, THREAD, context=Plan("free"))["messages"][-1].text == "OK."


@pytest.mark.parametrize("order", [1, -1])
def test_an_outage_costs_the_first_model_no_history(order):
    first = sized(90_000, lambda prompt: down(prompt) if len(first.prompts) == 1 else "OK.")
    ours = ContextMiddleware(summarizer=(summarizer := scripted("Notes.")))
    listed = [ModelFallbackMiddleware(sized(2000)), ours][::order]
    graph = create_agent(first, middleware=listed, checkpointer=InMemorySaver())
    send(graph, [*chat(20), user("One.")])
    send(graph, "Two.")
    assert (len(first.prompts[-1]), summarizer.prompts) == (43, [])


def test_a_messages_text_is_a_system_prompt_and_no_function():
    assert Budget(100, system_prompt=user("Be brief.").text).system_prompt.content == "Be brief."
