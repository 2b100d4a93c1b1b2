"""Whole conversations, through real clients, to servers that refuse what providers refuse."""

import itertools
import json
import random

import pytest
from langchain_core.messages import RemoveMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver

from lg_context import build_agent, compact
from tests.providers.agents import SUMMARY, SYSTEM, WAYS, agent, loop, search, turn
from tests.providers.clients import MAIN
from tests.providers.servers.base import Say
from tests.support import THREAD, chat, send, user

HOWS = ["sync", "stream", "async"]
CLEAR = {"clear_arguments": True, "keep": 1, "trigger": ("tokens", 1100)}


def cases(names):
    """Each provider in each way, with the interface and the content's format taking turns."""
    for (row, name), (column, way) in itertools.product(enumerate(names), enumerate(WAYS)):
        versions = ["v0", "v1", "responses/v1"] if name == "responses" else ["v0", "v1"]
        yield name, way, HOWS[(row + column) % 3], versions[(row // 3 + column) % len(versions)]


@pytest.mark.parametrize(("name", "way", "how", "version"), list(cases([*MAIN, "interactions"])))
def test_no_request_is_refused_whatever_is_compacted(connect, name, way, how, version):
    provider, model = connect(name, output_version=version)
    provider.window = 2400
    summarize = {"trigger": ("messages", 16)}
    graph = agent(way, model, provider.window, clear=CLEAR, summarize=summarize)

    turn(graph, provider, *loop(7), Say(calls=1, size=4000), how=how)
    turn(graph, provider, how=how)
    turn(graph, provider, Say(calls=2), how=how)

    assert provider.refusals == []
    sent = "".join(call.text for call in provider.calls)
    assert [mark for mark in ("[Cleared", "shortened:", SUMMARY) if mark not in sent] == []


@pytest.mark.parametrize(("name", "way", "how", "version"), list(cases(MAIN))[1::3])
def test_no_request_is_refused_after_a_trim(connect, name, way, how, version):
    provider, model = connect(name, output_version=version)
    provider.window = 1800
    graph = agent(way, model, provider.window, clear=False, summarize=False)
    first, *rest = loop(4, size=250)

    turn(graph, provider, first, *rest, how=how, text="Plan my trip.")
    assert "Plan my trip." in provider.calls[-1].text
    turn(graph, provider, Say(calls=2, size=300), how=how)

    assert provider.refusals == []
    assert first.thought not in provider.calls[-1].text


@pytest.mark.parametrize(
    ("name", "way", "how", "version"), list(cases(MAIN))[::3] + list(cases(["claude"]))
)
def test_no_request_is_refused_after_a_removal(connect, name, way, how, version):
    provider, model = connect(name, output_version=version)
    graph = agent(way, model, 20_000)
    turn(graph, provider, Say(calls=1, size=5), how=how)
    messages = turn(graph, provider, Say(calls=2, size=5), how=how)["messages"]
    opening, call, _, _, second_request, _, parallel_result, *_ = messages

    for message in (parallel_result, second_request, call, opening):
        graph.update_state(THREAD, {"messages": [RemoveMessage(message.id)]})
        turn(graph, provider, how=how)
        assert not message.text or message.text not in provider.calls[-1].text

    assert provider.refusals == []


@pytest.mark.parametrize("how", ["sync", "stream"])
@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("responses", "responses/v1"),
        *itertools.product(["interactions"], ["v0", "v1"]),
        *itertools.product(["responses", "chat", "claude", "gemini", "bedrock"], ["v0", "v1"]),
    ],
)
def test_cleared_arguments_are_gone_from_the_request(connect, name, version, how):
    provider, model = connect(name, output_version=version)
    clear = {**CLEAR, "trigger": ("messages", 6), "ledger_tokens": 0}
    graph = agent("build_agent", model, 20_000, clear=clear, summarize=False)
    old, new = Say(calls=2), Say(calls=1)

    state = turn(graph, provider, old, new, how=how)

    assert f"argument{old.number}" in provider.calls[1].text
    assert f"argument{old.number}" not in provider.calls[2].text
    assert f"argument{new.number}" in provider.calls[2].text
    assert f"argument{old.number}" in json.dumps(state["messages"][1].tool_calls)
    assert provider.refusals == []


@pytest.mark.parametrize("name", ["responses", "claude", "old claude", "gemini", "deepseek"])
def test_thinking_goes_back_while_nothing_is_edited(connect, name):
    for way in WAYS if name == "claude" else WAYS[:1]:
        provider, model = connect(name)
        graph, says = agent(way, model, 20_000), loop(3, size=5)

        turn(graph, provider, *says[:2])
        turn(graph, provider, says[2])

        assert all(say.thought in provider.calls[-1].text for say in says), way
        assert provider.refusals == []


@pytest.mark.parametrize("name", ["mistral", "claude"])
def test_a_pinned_system_message_keeps_a_legal_place_when_its_neighbours_leave(connect, name):
    provider, model = connect(name, profile={"mid_conversation_system_messages": True})
    budget = {"keep_first": 2, "pin": lambda message: message.type == "system"}
    graph = agent("build_agent", model, 2000, summarize=False, recall=False, budget=budget)
    history = chat(30)
    history.insert(5, SystemMessage("Answer in French."))

    send(graph, [*history, user("What next?")])

    assert "Answer in French." in provider.calls[0].text
    assert history[4].text not in provider.calls[0].text
    assert provider.refusals == []


@pytest.mark.parametrize("way", WAYS)
def test_geminis_chained_history_follows_our_edits(connect, way):
    provider, model = connect("interactions", use_previous_interaction_id=True)
    provider.window = 2400
    graph = agent(way, model, provider.window, clear=False, recall=False)

    with pytest.warns(UserWarning, match="previous_interaction_id"):
        turn(graph, provider, *(says := loop(10)))

    assert provider.calls[1].body["previous_interaction_id"]
    assert says[0].thought not in provider.calls[-1].text
    assert provider.refusals == []


@pytest.mark.parametrize("seed", range(8))
def test_no_request_is_refused_in_a_random_conversation(connect, seed):
    pick = random.Random(seed).choice
    name, way = MAIN[seed % len(MAIN)], pick(WAYS)
    provider, model = connect(name, output_version=pick(["v0", "v1"]))
    provider.window = pick([1500, 2500, 4000])
    options = {"clear": pick([CLEAR, {}, False]), "summarize": pick([{}, False])}
    graph = agent(way, model, provider.window, **options)

    for _ in range(5):
        steps = range(pick([0, 0, 1, 3]))
        says = [Say(calls=pick([1, 1, 4]), size=pick([0, 50, 300, 2000])) for _ in steps]
        messages = turn(graph, provider, *says, how=pick(HOWS))["messages"]
        if pick([True, False]):
            graph.update_state(THREAD, {"messages": [RemoveMessage(pick(messages).id)]})

    assert provider.refusals == []


@pytest.mark.parametrize(("name", "way", "how", "version"), list(cases(MAIN)))
def test_no_request_is_refused_after_a_fold_or_with_the_users_words(
    connect, name, way, how, version
):
    provider, model = connect(name, output_version=version)
    graph = agent(way, model, 12_000, summarize={"trigger": ("messages", 14)})

    turn(graph, provider, Say(calls=1, size=2000), *loop(3, size=5), how=how, text="Plan my trip.")
    turn(graph, provider, *loop(3, size=5), how=how)
    turn(graph, provider, how=how, text="continue")

    assert provider.refusals == []
    if way != "persist":
        assert any("Result folded" in call.text for call in provider.calls)
        assert "User: Plan my trip." in provider.calls[-1].text


@pytest.mark.parametrize("name", MAIN)
def test_the_agents_own_model_is_asked_for_a_summary_in_a_form_that_it_accepts(connect, name):
    provider, model = connect(name)
    graph = build_agent(model, [search], SYSTEM, 50_000, model, checkpointer=InMemorySaver())
    turn(graph, provider, *loop(3, size=400))
    turn(graph, provider, *loop(2, size=400))

    provider.script.append(notes := Say())
    assert compact(graph, THREAD) > 0
    asked = provider.calls[-1]
    turn(graph, provider)

    assert provider.refusals == []
    assert SYSTEM in asked.text
    assert asked.cached > 0.7 * asked.tokens or name not in ("claude", "bedrock")
    assert notes.text in provider.calls[-1].text
