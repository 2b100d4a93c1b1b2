"""A compaction erases what it replaced, and every other branch loads the replacement instead."""

import threading
from functools import partial
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import HumanMessage, RemoveMessage, SystemMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Overwrite

from lg_context import Budget, Summarize
from lg_context.checkpoint import PurgingCheckpointer, SummarizedError
from lg_context.provenance import REPLACES
from tests.checkpoint.backends import SECRET, THREAD, chat, ids, reply, say
from tests.checkpoint.test_removal import Channels, Delta, StrictDelta, now
from tests.support import scripted, text_of

SIZES = {"trigger": ("messages", 11), "keep": ("messages", 2)}


def summarizer():
    return scripted(lambda prompt: "Code ZEBRA." if "ZEBRA" in str(prompt) else "Nothing.")


def langchains(checkpointer, model):
    middleware = SummarizationMiddleware(summarizer(), **SIZES)
    return create_agent(model, middleware=[middleware], checkpointer=checkpointer)


def ours(checkpointer, model):
    node = Summarize(summarizer(), Budget(8000), persist=True, **SIZES)
    builder = chat(node).add_node("model", lambda s: {"messages": [model.invoke(s["messages"])]})
    return builder.add_edge("node", "model").compile(checkpointer)


def talk(graph, turns):
    for turn in turns:
        first = "My code is ZEBRA. " * (turn == 0)
        graph.invoke(say(f"{first}turn {turn} " + "word " * 60, f"q{turn}"), THREAD)
    return graph.get_state(THREAD).config


@pytest.mark.parametrize("how", ["regenerate", "edit"])
@pytest.mark.parametrize("build", [langchains, ours])
def test_redoing_the_turn_that_summarized_keeps_the_conversation(backend, build, how):
    model = scripted()
    graph = backend.drive(build(PurgingCheckpointer(backend.saver()), model))
    before = talk(graph, range(5))
    talk(graph, [5])
    assert not backend.holds("My code is")
    if how == "edit":
        graph.invoke(say("turn 5, edited"), before)
    else:
        inputs = (s for s in graph.get_state_history(THREAD) if s.metadata["source"] == "input")
        graph.invoke(None, next(inputs).config)
    graph.invoke(say("What is my code?"), THREAD)
    assert text_of(model.prompts[-1]).count("Code ZEBRA.") == 1
    assert not backend.holds("My code is")


def compact(graph, *new, keep, config=THREAD):
    said = graph.get_state(config).values["messages"]
    kept = [message for message in said if message.id in keep]
    graph.update_state(config, {"messages": Overwrite([*new, *kept])})


def two_turns(graph):
    graph.invoke(say(SECRET, "a"), THREAD)
    graph.invoke(say("b"), THREAD)
    return graph.get_state(THREAD).config


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("state", [MessagesState, Delta])
def test_a_run_in_flight_ends_with_the_summary_of_a_second_send(backend, state, durability):
    def node(values):
        if values["messages"][-1].id == "slow":
            other = threading.Thread(
                target=lambda: compact(graph, summary, keep=["re:b"], config=head)
            )
            other.start()
            other.join()
        return reply(values)

    summary, (graph, _) = HumanMessage("summary", id="sum"), backend.open(chat(node, state))
    start = two_turns(graph)
    head = graph.update_state(start, None, as_node="__copy__")
    graph.invoke(say("slow"), start, durability=durability)
    assert now(graph) == ["sum", "re:b", "slow", "re:slow"]
    backend.assert_gone()


@pytest.mark.parametrize("by", ["run", "update"])
def test_what_a_second_send_added_to_a_delta_channel_is_erased_when_it_is_cleared(sqlite, by):
    def node(values):
        if values["messages"] and values["messages"][-1].id == "slow":
            send = partial(graph.invoke, say(SECRET, "secret"), THREAD, durability="exit")
            (other := threading.Thread(target=send)).start()
            other.join()
        return {}

    graph, _ = sqlite.open(chat(node, StrictDelta))
    graph.invoke(say("slow"), THREAD, durability="sync")
    assert now(graph) == ["slow", "secret"]
    clear = {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES)]}
    graph.invoke(clear, THREAD) if by == "run" else graph.update_state(THREAD, clear, "node")
    sqlite.assert_gone()


@pytest.mark.parametrize("fixed_id", [False, True])
def test_a_branch_follows_summaries_of_summaries(backend, fixed_id):
    graph, _ = backend.open()
    branch = two_turns(graph)
    compact(graph, HumanMessage("first", id="sum"), keep=["b", "re:b"])
    graph.invoke(say("c"), THREAD)
    second = HumanMessage("second", id="sum" if fixed_id else "sum2")
    compact(graph, second, keep=["re:b", "c", "re:c"])
    assert [m.content for m in graph.get_state(branch).values["messages"]] == ["second", "OK."]
    graph.update_state(branch, {"messages": [RemoveMessage(second.id)]})
    backend.assert_gone("second")


def test_only_a_new_message_before_the_survivors_is_a_replacement(sqlite):
    graph, _ = sqlite.open()
    branch = two_turns(graph)
    graph.update_state(THREAD, {"messages": [RemoveMessage("a"), HumanMessage("next")]})
    assert now(graph, branch) == ["re:a", "b", "re:b"]
    graph.update_state(THREAD, {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), "anew"]})
    assert now(graph, branch) == ["erased:re:b"]


def test_a_system_message_that_is_all_that_remains_is_a_replacement(sqlite):
    graph, _ = sqlite.open()
    branch = two_turns(graph)
    compact(graph, SystemMessage("summary", id="sum"), keep=[])
    assert now(graph, branch) == ["sum", "erased:re:b"]


def test_each_replacement_takes_its_own_messages_place(sqlite):
    graph, _ = sqlite.open()
    branch = two_turns(graph)
    _, first, _, last = graph.get_state(THREAD).values["messages"]
    swapped = [HumanMessage("x", id="x"), first, HumanMessage("y", id="y"), last]
    graph.update_state(THREAD, {"messages": Overwrite(swapped)})
    assert now(graph, branch) == ids(swapped)


def test_a_summary_stands_in_on_both_sides_of_a_pinned_message(sqlite):
    graph, _ = sqlite.open()
    graph.invoke(say("a"), THREAD)
    branch = graph.get_state(THREAD).config
    first, _, second, _ = graph.invoke(say("b"), THREAD)["messages"]
    summary = HumanMessage("summary", id="sum", additional_kwargs={REPLACES: ["re:a", "re:b"]})
    compacted = [first, HumanMessage("filler", id="filler"), second, summary]
    graph.update_state(THREAD, {"messages": Overwrite(compacted)})
    assert now(graph, branch) == ["a", "filler", "sum", "erased:re:a"]


def test_a_message_that_another_channel_held_is_replaced_when_it_lets_go(sqlite):
    graph, _ = sqlite.open(chat(reply, Channels))
    branch = two_turns(graph)
    graph.update_state(THREAD, {"archive": graph.get_state(THREAD).values["messages"]})
    compact(graph, HumanMessage("summary", id="sum"), keep=["re:b"])
    graph.update_state(THREAD, {"archive": []})
    assert now(graph, branch) == ["sum", "re:b"]
    sqlite.assert_gone()


def test_a_reducer_that_only_appends_gets_the_replacement_once(sqlite):
    class Appended(TypedDict):
        messages: Annotated[list, DeltaChannel(lambda state, writes: sum(writes, state))]

    graph, _ = sqlite.open(chat(reply, Appended))
    branch = two_turns(graph)
    compact(graph, HumanMessage("summary", id="sum"), keep=["re:b"])
    assert now(graph, branch) == ["sum", "re:b"]


def test_deleting_the_run_that_summarized_keeps_the_summary_for_the_rest(backend):
    graph, checkpointer = backend.open()
    two_turns(graph)
    config = THREAD | {"metadata": {"run_id": "1"}}
    compact(graph, HumanMessage("summary", id="sum"), keep=["re:b"], config=config)
    checkpointer.delete_for_runs(["1"])
    assert now(graph) == ["sum", "re:b"]


def test_purging_a_message_that_any_summary_replaced_needs_the_summary_to_go(backend):
    graph, checkpointer = backend.open()
    two_turns(graph)
    compact(graph, HumanMessage(f"They gave {SECRET}", id="sum"), keep=["re:b"])
    with pytest.raises(SummarizedError):
        checkpointer.purge("t", message_ids=["a"])
    assert checkpointer.purge("t", message_ids=["a"], drop_summaries=True).complete
    backend.assert_gone()


def test_a_chain_of_thousands_of_replacements_is_followed(sqlite):
    def node(state):
        number = int(state["messages"][0].id) + 1
        return {"messages": Overwrite([SystemMessage("", id=str(number)), state["messages"][1]])}

    builder = StateGraph(MessagesState).add_node(node).add_edge(START, "node")
    builder.add_conditional_edges("node", lambda s: ["node"] * (s["messages"][0].id != "1100"))
    graph, _ = sqlite.open(builder)
    start = {"messages": [SystemMessage("", id="0"), HumanMessage("hi", id="hi")]}
    graph.invoke(start, THREAD | {"recursion_limit": 2000}, durability="sync")
    (first,) = graph.get_state_history(THREAD, filter={"step": 0})
    assert ids(first.values["messages"]) == ["1100", "hi"]
