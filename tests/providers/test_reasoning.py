"""Thinking that goes stale or stands alone, and tools that only one provider has."""

import re

import pytest
from langchain_core.messages import RemoveMessage, ToolMessage
from langchain_openai import custom_tool
from langgraph.checkpoint.memory import InMemorySaver

from lg_context import (
    Budget,
    CallModel,
    ClearToolResults,
    PurgingCheckpointer,
    Recall,
    Trim,
    build_agent,
)
from tests.providers.agents import WAYS, agent, loop, search, turn
from tests.providers.clients import SETUPS
from tests.providers.servers.base import Say
from tests.providers.servers.responses import SCREEN
from tests.support import THREAD, chat, pipeline, send, user, words

CLEAR = {"trigger": ("messages", 6), "keep": 1, "clear_arguments": True, "ledger_tokens": 0}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("name", "version"), [("responses", "v0"), ("responses", "v1"), ("claude", "v1")]
)
def test_a_reply_that_ended_in_its_reasoning_does_not_break_the_thread(connect, name, version, way):
    provider, model = connect(name, output_version=version)
    graph = agent(way, model)
    provider.script.append(Say(cut_off=True))
    send(graph, "Think hard.")

    turn(graph, provider)

    assert provider.refusals == []


@pytest.mark.parametrize("way", WAYS)
def test_an_edit_in_place_drops_only_the_thinking_that_there_was(connect, way):
    provider, model = connect("claude")
    graph, says = agent(way, model, 20_000), loop(3, size=5)
    request = turn(graph, provider, says[0])["messages"][0]

    graph.update_state(THREAD, {"messages": [user("Something else.", id=request.id)]})
    turn(graph, provider, *says[1:])

    assert [say.thought in provider.calls[-1].text for say in says] == [False, True, True]
    assert provider.refusals == []


@pytest.mark.parametrize(
    ("name", "version"),
    [(name, version) for name in SETUPS for version in (None, "v1")] + [("responses", "v0")],
)
def test_no_reasoning_that_saw_a_purged_text_goes_back_to_the_provider(connect, name, version):
    provider, model = connect(name, **({"output_version": version} if version else {}))
    provider.checks_earlier_turns = False
    checkpointer, says = PurgingCheckpointer(InMemorySaver()), loop(2, size=5)
    graph = build_agent(model, [search], max_input_tokens=20_000, checkpointer=checkpointer)
    turn(graph, provider, *says, text="My key is sk-test-4471")

    assert checkpointer.purge("1", text="sk-test-4471").complete
    stored = repr(graph.get_state(THREAD).values)
    turn(graph, provider)

    assert re.findall(r"thought\d+|signature'|signatures__|encrypted_content", stored) == []
    assert re.findall(r"thought\d+|sk-test", provider.calls[-1].text) == []
    assert provider.refusals == []


def test_recalled_text_comes_and_goes_around_a_users_own_model_node(connect):
    provider, model = connect("claude")
    budget = Budget(2000)
    graph = pipeline(Recall(budget), Trim(budget), model=model)
    send(graph, [user("My hotel in Oslo is blue."), *chat(40)[1:], user("Hello.")])

    for text in ("Which hotel in Oslo?", "Thanks!", "Which hotel in Oslo?", "Thanks!"):
        turn(graph, provider, text=text)

    assert ["is blue" in call.text for call in provider.calls[1:]] == [True, False, True, False]
    assert provider.refusals == []


def test_with_persist_an_old_reply_is_not_streamed_again(connect):
    provider, model = connect("claude")
    graph = agent("persist", model)
    turn(graph, provider)

    stream = graph.stream({"messages": [user("And then?")]}, THREAD, stream_mode="messages")

    assert {metadata["langgraph_node"] for _, metadata in stream} == {"model"}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("steps", [1, 3])
def test_thinking_that_moves_into_the_place_of_a_removed_call_is_stale(connect, way, steps):
    provider, model = connect("claude")
    graph = agent(way, model, 20_000)
    messages = turn(graph, provider, *loop(steps, size=5))["messages"]

    graph.update_state(THREAD, {"messages": [RemoveMessage(messages[-3].id)]})
    turn(graph, provider)

    assert provider.refusals == []


def test_the_thinking_of_a_chats_first_reply_goes_back(connect):
    provider, model = connect("claude")
    graph = agent("build_agent", model)
    thought = turn(graph, provider)["messages"][-1].content[0]["thinking"]

    turn(graph, provider)

    assert thought in provider.calls[-1].text


def test_a_moving_cache_point_does_not_change_how_bedrocks_client_joins_messages(connect):
    provider, model = connect("bedrock")
    provider.script.extend(loop(3, size=5))

    send(agent("build_agent", model), [user("One."), user("Two."), user("Three.")])

    assert provider.refusals == []


def test_the_state_keeps_thinking_that_the_prompt_has_dropped(connect):
    provider, model = connect("claude")
    first, second = loop(2)

    state = turn(agent("build_agent", model, clear=CLEAR), provider, first, second)

    assert first.thought not in provider.calls[-1].text
    assert state["messages"][1].content[0]["thinking"] == first.thought


def test_a_new_system_prompt_costs_no_refusal_and_new_tools_cost_one(connect):
    provider, model = connect("claude")
    saver = InMemorySaver()

    for system, tools, refusals in [
        ("Monday.", [], 0),
        ("Tuesday.", [], 0),
        ("Tuesday.", [search], 1),
    ]:
        graph = build_agent(model, tools, system, 20_000, checkpointer=saver)
        turn(graph, provider)
        turn(graph, provider)
        assert len(provider.refusals) == refusals


def test_a_model_that_binds_thinking_under_an_unknown_name_refuses_once(connect):
    provider, model = connect("claude")
    provider.model = "our-gateway-alias"

    turn(agent("build_agent", model, clear=CLEAR), provider, *loop(6))

    assert len(provider.refusals) == 1


@custom_tool
def shell(command: str):
    """Run a command."""
    return f"output {words(3000 if 'argument1 ' in command else 150)}"


@pytest.mark.parametrize("version", ["responses/v1", "v1"])
def test_a_custom_tools_result_is_cleared_and_shortened_in_its_own_form(connect, version):
    provider, model = connect("responses", output_version=version)
    graph = agent("build_agent", model, 4000, tools=[shell], clear=CLEAR, summarize=False)
    says = [
        Say(calls=1, tool="shell"),
        Say(calls=1, tool="shell"),
        Say(calls=1, tool="shell", number=1),
    ]

    turn(graph, provider, *says)

    last = provider.calls[-1].text
    assert provider.refusals == []
    assert "[Cleared" in last
    assert "shortened:" in last
    assert f"argument{says[0].number}" not in last


@pytest.mark.parametrize("version", ["v0", "responses/v1", "v1"])
def test_a_screenshot_stays_with_its_computer_call_and_stays_an_image(connect, version):
    provider, model = connect("responses", output_version=version)
    budget = Budget(6000)
    graph = pipeline(ClearToolResults(budget, **CLEAR), Trim(budget), CallModel(model, budget))
    new = [user("Book it.")]

    for _ in range(6):
        provider.script.append(say := Say(calls=1, tool="computer"))
        send(graph, new)
        kind = {"type": "computer_call_output"}
        new = [
            ToolMessage(
                SCREEN + "QUJD" * 9000, tool_call_id=min(say.arguments), additional_kwargs=kind
            )
        ]

    assert provider.refusals == []
    assert [call.text.count(SCREEN) for call in provider.calls[:4]] == [0, 1, 2, 3]
    assert 0 < provider.calls[-1].text.count(SCREEN) < 5
