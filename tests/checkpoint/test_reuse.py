"""A run is given the objects of an earlier run only if nothing can tell."""

import gc
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from lg_context import Budget, CallModel, ContextState, PurgingCheckpointer, Trim
from lg_context.checkpoint.codec import reuse
from lg_context.scripted import ScriptedModel
from tests.checkpoint.backends import SECRET, THREAD, chat, reply, say
from tests.support import IS_FULL, scripted

LONG = 10 * reuse.SIZE
CHANGES = {
    "content": lambda message: setattr(message, "content", "changed"),
    "block": lambda message: message.content[0].update(text="changed"),
    "argument": lambda message: message.tool_calls[0]["args"]["q"].append("changed"),
    "empty dict": lambda message: message.additional_kwargs.update(note="changed"),
    "key": lambda message: message.response_metadata.update(
        changed=message.response_metadata.pop("a")
    ),
    "extra field": lambda message: setattr(message, "note", "changed"),
    "all fields": lambda message: setattr(
        message, "__dict__", {**vars(message), "name": "changed"}
    ),
}


def long_chat():
    calls = [{"name": "search", "args": {"q": []}, "id": "c"}]
    rich = AIMessage([{"type": "text", "text": "a"}], tool_calls=calls, response_metadata={"a": 1})
    rest = [HumanMessage(f"m{n}", id=f"m{n}") for n in range(LONG)]
    return {"messages": [rest[0], rich, ToolMessage("found", tool_call_id="c"), *rest[1:]]}


@pytest.fixture
def copied(monkeypatch):
    made, copy_of = [], reuse.copy_of
    monkeypatch.setattr(reuse, "copy_of", lambda item: made.append(1) or copy_of(item))
    return made


@pytest.fixture
def rare_collections():
    """In a process with a large heap, Python seldom collects a finished run by itself."""
    usual = gc.get_threshold()
    gc.set_threshold(10**7)
    yield
    gc.set_threshold(*usual)


@pytest.mark.usefixtures("rare_collections")
@pytest.mark.parametrize("how", ["dropped", "held", "streamed"])
def test_a_turn_copies_only_the_end_of_a_long_thread(backend, copied, how):
    graph, _ = backend.open(chat(CallModel(ScriptedModel(), Budget(100_000)), ContextState))
    graph.invoke(long_chat(), THREAD)
    gc.collect()
    counts, held = [], None
    for turn in range(8):
        copied.clear()
        if how == "streamed":
            list(graph.stream(say(f"q{turn}"), THREAD, stream_mode="messages"))
        else:
            held = graph.invoke(say(f"q{turn}"), THREAD)
            held = held if how == "held" else None
        counts.append(len(copied))
    assert counts[0] > LONG
    assert sorted(counts)[4] < reuse.SIZE


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_a_node_makes_in_place_is_stored(backend, change):
    def node(state):
        if state["messages"][-1].id == "now":
            CHANGES[change](state["messages"][1])
        return {}

    graph, _ = backend.open(chat(node))
    for given in (long_chat(), say("one"), say("two"), say("now")):
        graph.invoke(given, THREAD)
    other, _ = backend.open(chat(node))
    for reader in (graph, other):
        assert "changed" in repr(reader.get_state(THREAD).values["messages"][1].model_dump())


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_a_caller_makes_to_a_result_reaches_no_later_run(sqlite, change):
    graph, _ = sqlite.open()
    graph.invoke(long_chat(), THREAD)
    CHANGES[change](graph.invoke(say("one"), THREAD)["messages"][1])
    assert "changed" not in repr(graph.invoke(say("two"), THREAD)["messages"][1].model_dump())


@pytest.mark.parametrize(
    "keep",
    [
        lambda message: message,
        lambda message: message.model_copy(),
        lambda message: message.content[0],
        lambda message: message.tool_calls[0]["args"]["q"],
        lambda message: message.additional_kwargs,
        vars,
    ],
)
def test_no_part_of_a_message_that_a_caller_holds_is_given_to_another_run(sqlite, keep):
    def node(state):
        if state["messages"][-1].id == "now":
            for change in ("block", "argument", "empty dict", "content"):
                CHANGES[change](state["messages"][1])
        return reply(state)

    graph, _ = sqlite.open(chat(node))
    graph.invoke(long_chat(), THREAD)
    kept = keep(graph.invoke(say("one"), THREAD)["messages"][1])
    graph.invoke(say("now"), THREAD)
    assert "changed" not in repr(kept)


def test_runs_at_the_same_time_share_no_message():
    together, seen = threading.Barrier(4), []

    def node(state):
        if state["messages"][-1].id.startswith("at once"):
            seen.append(set(map(id, state["messages"])))
            together.wait(30)
        return {}

    graph = chat(node).compile(PurgingCheckpointer(InMemorySaver()))
    for given in (long_chat(), say("one"), say("two")):
        graph.invoke(given, THREAD)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: graph.invoke(say(f"at once {n}"), THREAD), range(4)))
    assert len(set().union(*seen)) == sum(map(len, seen)) > 4 * LONG


def test_a_change_in_place_between_two_of_our_nodes_is_counted_and_stored(sqlite):
    def grow(state):
        if state["messages"][-1].id == "now":
            state["messages"][1].tool_calls[0]["args"]["q"].append("changed " * 20_000)
        return {}

    budget, model, builder = Budget(16_000), scripted(), StateGraph(ContextState)
    builder.add_sequence([Trim(budget), ("grow", grow), CallModel(model, budget)])
    graph, _ = sqlite.open(builder.add_edge(START, "trim"))
    for given in (long_chat(), say("one")):
        graph.invoke(given, THREAD)
    assert any(message.type == "tool" for message in model.prompts[-1])
    graph.invoke(say("now"), THREAD)
    assert budget.count(model.prompts[-1]) <= budget.limit
    assert "changed" in repr(sqlite.open(builder)[0].get_state(THREAD).values["messages"][1])


def test_a_change_that_a_router_makes_before_the_first_node_is_stored(sqlite):
    def route(state):
        state["messages"][0].name = state["messages"][-1].id
        return "node"

    builder = StateGraph(MessagesState).add_node("node", reply).add_conditional_edges(START, route)
    graph, _ = sqlite.open(builder)
    for given in (long_chat(), say("one"), say("two")):
        graph.invoke(given, THREAD)
    assert sqlite.open(builder)[0].get_state(THREAD).values["messages"][0].name == "two"


@pytest.mark.parametrize("source", [START, "trim"])
def test_a_change_that_a_router_makes_just_before_a_pause_is_stored(sqlite, source):
    def route(state):
        state["messages"][0].name = state["messages"][-1].id
        return "node"

    builder = StateGraph(ContextState).add_node("node", lambda state: interrupt("Go on?"))
    if source == "trim":
        builder.add_node(Trim(Budget(100_000), max_messages=4)).add_edge(START, "trim")
    graph, _ = sqlite.open(builder.add_conditional_edges(source, route))
    for given in (long_chat(), say("one"), say("two")):
        graph.invoke(given, THREAD)
    assert sqlite.open(builder)[0].get_state(THREAD).values["messages"][0].name == "two"


def test_an_extra_field_that_a_caller_deletes_or_adds_reaches_no_later_run(sqlite):
    graph, _ = sqlite.open()
    given = long_chat()
    given["messages"][0].pending = True
    graph.invoke(given, THREAD)
    first = graph.invoke(say("one"), THREAD)["messages"][0]
    del first.pending
    first.seen = True
    del first.seen, first
    first = graph.invoke(say("two"), THREAD)["messages"][0]
    assert first.pending
    assert "seen" not in first.model_fields_set


def test_a_purge_reaches_the_copies(backend):
    graph, checkpointer = backend.open()
    given = long_chat()
    given["messages"][5].content = f"my key is {SECRET}"
    for each in (given, say("one"), say("two")):
        graph.invoke(each, THREAD)
    checkpointer.purge("t", text=SECRET)
    assert SECRET not in repr(graph.invoke(say("three"), THREAD))
    backend.assert_gone()


@pytest.mark.parametrize("seed", range(6 if IS_FULL else 3))
def test_any_mix_of_changes_and_holders_gives_what_the_stock_saver_does(seed, monkeypatch):
    monkeypatch.setattr(reuse, "SIZE", 4)

    def node(state):
        rng = random.Random(state["messages"][-1].id)
        if rng.random() < 0.4:
            rng.choice(state["messages"]).additional_kwargs[str(rng.random())] = [1]
        return reply(state)

    def play(saver):
        graph, rng, held = chat(node).compile(saver), random.Random(seed), []
        for turn in range(40):
            messages = graph.invoke(say(f"{seed} {turn}"), THREAD, durability="sync")["messages"]
            if rng.random() < 0.3:
                rng.choice(messages).content += " by the caller"
            held += [messages, rng.choice(messages), None][rng.randrange(3) :][:1]
            del messages, held[: -rng.randrange(1, 5)]
            yield repr(held)
        yield repr(graph.get_state(THREAD).values)

    assert list(play(PurgingCheckpointer(InMemorySaver()))) == list(play(InMemorySaver()))
