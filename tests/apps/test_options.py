"""What `build_agent` takes as `create_agent` does, and `Forget`."""

import operator
from typing import Annotated

import pytest
from langchain.agents import AgentState
from langchain.agents.structured_output import (
    ProviderStrategy,
    StructuredOutputValidationError,
    ToolStrategy,
)
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES, MessagesState
from langgraph.managed import RemainingSteps
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel, Field

from lg_context import Budget, Forget, PurgingCheckpointer, ResponseCache, build_agent
from tests.checkpoint.backends import SECRET
from tests.support import THREAD, assert_valid, chat, new_id, scripted, send, user, words


class Weather(BaseModel):
    city: str = Field(description=words(700))
    degrees: int


PORTO = {"city": "Porto", "degrees": 19}


def look(q: str) -> str:
    """Look something up."""
    return "19 degrees"


def calling(*calls):
    return AIMessage("", tool_calls=[{"name": n, "args": a, "id": new_id()} for n, a in calls])


def in_order(*replies, **fields):
    left = list(replies)
    return scripted(lambda _: left.pop(0) if left else "Done.", **fields)


@pytest.mark.parametrize("tools", [[], [look]])
def test_a_structured_reply_is_parsed_and_asked_for_again_if_it_is_wrong(tools):
    wrong, twice = calling(("Weather", {"city": "Porto"})), calling(*[("Weather", PORTO)] * 2)
    model = in_order(wrong, twice, calling(("Weather", PORTO)))
    graph = build_agent(
        model, tools, None, 3000, response_format=Weather, checkpointer=InMemorySaver()
    )

    result = graph.invoke({"messages": [*chat(40), user("Porto?")]}, THREAD)

    assert result["structured_response"] == Weather(**PORTO)
    assert "degrees" in model.prompts[1][-1].text
    assert graph.invoke({"messages": "Thanks."}, THREAD)["structured_response"] is None
    for prompt, offered in zip(model.prompts, model.offered, strict=True):
        assert_valid(prompt)
        assert Budget(3000, tools=offered).count(prompt) <= 3000


def test_tools_that_are_called_beside_an_answer_run_first():
    model = in_order(calling(("look", {"q": "x"}), ("Weather", PORTO)), calling(("Weather", PORTO)))
    result = build_agent(model, [look], None, 3000, response_format=Weather).invoke(
        {"messages": "?"}
    )
    assert result["messages"][2].text == "19 degrees"
    assert result["structured_response"].degrees == 19


def test_the_answers_tool_is_offered_among_any_number_of_others():
    many = [StructuredTool.from_function(look, name=f"look_{n}") for n in range(150)]
    build_agent(model := scripted(), many, None, 9000, response_format=Weather).invoke(
        {"messages": "?"}
    )
    assert "Weather" in [tool["function"]["name"] for tool in model.offered[0]]


def test_a_strategy_can_have_its_errors_raised():
    strategy = ToolStrategy(Weather, handle_errors=False)
    graph = build_agent(
        in_order(calling(("Weather", {}))), [], None, 3000, response_format=strategy
    )
    with pytest.raises(StructuredOutputValidationError):
        graph.invoke({"messages": "?"})


@pytest.mark.parametrize("given", [Weather, ProviderStrategy(Weather)])
def test_a_native_structured_reply_is_counted_and_comes_from_the_cache_too(given, tmp_path):
    model = scripted('{"city": "Porto", "degrees": 19}', profile={"structured_output": True})
    cache, messages = ResponseCache(tmp_path / "cache.db"), [*chat(25), user("Porto?")]
    graph = build_agent(model, [], None, 3000, cache=cache, response_format=given)
    for _ in range(2):
        assert graph.invoke({"messages": messages})["structured_response"] == Weather(**PORTO)
    assert len(model.prompts) == 1
    assert Budget(3000).count(model.prompts[0]) <= 3000 - 700


def test_tools_read_and_write_the_users_own_keys():
    class State(AgentState):
        name: str
        visits: Annotated[list[str], operator.add]

    def visit(runtime: ToolRuntime) -> Command:
        """Note a visit."""
        done = ToolMessage("Noted.", tool_call_id=runtime.tool_call_id)
        return Command(update={"visits": [runtime.state["name"]], "messages": [done]})

    graph = build_agent(in_order(calling(("visit", {}))), [visit], None, 3000, state_schema=State)
    result = graph.invoke({"messages": "Hi.", "name": "Ann", "visits": ["Bob"]})
    assert result["visits"] == ["Bob", "Ann"]
    assert "lg_context" not in result
    with pytest.raises(TypeError, match="TypedDict"):
        build_agent(scripted(), max_input_tokens=3000, state_schema=Weather)


@pytest.mark.parametrize("pause", [{"interrupt_before": ["tools"]}, {"interrupt_after": ["tools"]}])
def test_a_run_pauses_at_an_interrupt_and_goes_on(pause):
    model = in_order(calling(("look", {"q": "x"})))
    graph = build_agent(model, [look], None, 3000, checkpointer=InMemorySaver(), **pause)
    assert len(send(graph, "Porto?")["messages"]) == 2 + ("interrupt_after" in pause)
    assert graph.invoke(None, THREAD)["messages"][-1].text == "Done."


@pytest.mark.parametrize("forget", [True, {}, Forget()])
def test_forget_runs_before_the_model(forget):
    model, saver = scripted(), PurgingCheckpointer(InMemorySaver())
    graph = build_agent(model, max_input_tokens=3000, checkpointer=saver, forget=forget)
    send(graph, f"My key is {SECRET}.")
    send(graph, f'Forget "{SECRET}"')
    assert SECRET not in repr([model.prompts[-1], list(saver.list(None))])


def test_a_turn_that_a_tool_ends_has_no_structured_response():
    direct = StructuredTool.from_function(look, return_direct=True)
    model = in_order(calling(("Weather", PORTO)), calling(("look", {"q": "x"})))
    graph = build_agent(
        model, [direct], None, 3000, response_format=Weather, checkpointer=InMemorySaver()
    )
    assert send(graph, "One.")["structured_response"]
    assert send(graph, "Two.")["structured_response"] is None
    graph.update_state(THREAD, {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES)]})


def test_agents_that_share_a_cache_answer_in_their_own_names(tmp_path):
    cache = ResponseCache(tmp_path / "cache.db")
    for name in ("ann", "bob"):
        graph = build_agent(scripted(), max_input_tokens=900, cache=cache, name=name)
        assert graph.invoke({"messages": "Hi."})["messages"][-1].name == name


def test_a_state_may_have_keys_that_langgraph_fills_in():
    class State(MessagesState):
        remaining_steps: RemainingSteps

    assert build_agent(scripted(), max_input_tokens=900, state_schema=State).invoke(
        {"messages": "?"}
    )
