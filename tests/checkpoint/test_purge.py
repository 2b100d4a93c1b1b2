"""What a purge edits, what it leaves, and when its receipt says `complete`."""

import base64
import dataclasses
import enum
from typing import Annotated, Any, Literal

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from pydantic import BaseModel, Field

from lg_context import build_agent
from lg_context.checkpoint import PurgingCheckpointer, UnloadableError
from tests.checkpoint.backends import SECRET, THREAD, chat, ids, reply, say, thread
from tests.support import assert_valid, scripted


def said(graph, config=THREAD):
    return graph.get_state(config).values["messages"]


def test_a_receipt_is_not_complete_for_a_thread_or_an_id_that_does_not_exist(backend):
    graph, checkpointer = backend.open()
    graph.invoke(say("hi"), THREAD)
    unknown = checkpointer.purge("typo", text=SECRET), checkpointer.purge("t", message_ids=["typo"])
    assert [(r.complete, r.not_found) for r in unknown] == [(False, ("typo",))] * 2
    assert checkpointer.purge("t", text=SECRET).complete
    with pytest.raises(TypeError, match="thread_id is None"):
        checkpointer.purge(None, text=SECRET)


def test_a_receipt_counts_what_it_left_and_names_what_it_could_not_edit(backend):
    graph, checkpointer = backend.open()
    file = base64.b64encode(f"KEY={SECRET}".encode()).decode()
    attached = [{"type": "file", "base64": file, "mime_type": "text/plain"}]
    graph.invoke({"messages": [HumanMessage(attached, id="env"), "Mark writes Markdown"]}, THREAD)
    name, key = (checkpointer.purge("t", text=text) for text in ("mark", SECRET))
    assert (name.complete, name.left_inside) == (True, 1)
    assert (key.complete, key.remaining) == (False, ("message env",))
    assert [m.content for m in said(graph)[:2]] == [attached, "[redacted] writes Markdown"]


def results(*pairs):
    return [{"type": "tool_result", "tool_use_id": id_, "content": text} for id_, text in pairs]


def test_calls_and_results_in_anthropics_form_are_purged_together(backend):
    def use(id_):
        block = {"type": "tool_use", "id": id_, "name": "f", "input": {}}
        return AIMessage([block], id=f"call{id_}")

    also = {"type": "text", "text": "and hurry"}
    messages = [use("1"), HumanMessage(results(("1", SECRET)), id="result1")]
    messages += [use("2"), HumanMessage([*results(("2", SECRET)), also], id="result2")]
    messages += [use("3"), HumanMessage(results(("3", SECRET)), id="result3")]
    graph, checkpointer = backend.open()
    graph.invoke({"messages": messages}, THREAD)
    assert checkpointer.purge("t", message_ids=["call1", "call2", "result3"]).complete
    kept = graph.invoke(say("on"), THREAD)["messages"]
    assert ids(kept)[:3] == ["result2", "call3", "erased:result3"]
    assert (kept[0].content, kept[2].content) == ([also], results(("3", "")))
    backend.assert_gone()


def think(state):
    asked = state["messages"][-1].id
    sealed = {"type": "thinking", "thinking": "", "signature": f"seal-{asked}"}
    return {"messages": [AIMessage([sealed, {"type": "text", "text": "OK."}], id=f"re:{asked}")]}


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("what", [{"text": SECRET}, {"message_ids": ["secret"]}])
def test_reasoning_goes_if_and_only_if_it_could_have_seen_the_secret(backend, what, durability):
    graph, checkpointer = backend.open(chat(think))
    graph.invoke(say("before"), THREAD, durability=durability)
    fork = graph.get_state(THREAD).config
    for given in (say(SECRET, "secret"), say("after")):
        graph.invoke(given, THREAD, durability=durability)
    graph.invoke(say("elsewhere"), fork, durability=durability)
    assert checkpointer.purge("t", **what).reasoning == ("re:after", "re:secret")
    turns = ("before", "secret", "after", "elsewhere")
    assert [turn for turn in turns if backend.holds(f"seal-{turn}")] == ["before", "elsewhere"]


def test_a_text_that_was_removed_earlier_can_still_be_purged_from_reasoning(sqlite):
    graph, checkpointer = sqlite.open(chat(think))
    graph.invoke(say(SECRET, "secret"), THREAD)
    graph.update_state(THREAD, {"messages": [RemoveMessage("secret")]})
    assert sqlite.holds("seal-secret")
    assert checkpointer.purge("t", text=SECRET).complete
    sqlite.assert_gone("seal-secret")


@pytest.mark.parametrize("process", ["same", "other"])
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_run_in_flight_stores_neither_the_text_nor_reasoning(backend, process, durability):
    def node(state):
        if state["messages"][-1].id != "go":
            return reply(state)
        purger.purge("t", text=SECRET)
        checkpointer.get_tuple(THREAD)  # As a page that polls the thread does.
        return {"messages": [*think(state)["messages"], AIMessage(f"It is {SECRET}", id="echo")]}

    checkpointer = PurgingCheckpointer(backend.saver())
    purger = checkpointer if process == "same" else PurgingCheckpointer(backend.saver())
    graph = backend.drive(chat(node).compile(checkpointer))
    graph.invoke(say(f"key {SECRET}", "secret"), THREAD)
    graph.invoke(say("go"), THREAD | {"metadata": {"title": SECRET}}, durability=durability)
    assert said(graph)[-1].content == "It is [redacted]"
    backend.assert_gone()
    backend.assert_gone("seal-go")


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_later_runs_may_say_a_purged_text_again(backend, durability):
    graph, checkpointer = backend.open()
    graph.invoke(say(SECRET, "0"), THREAD, durability=durability)
    checkpointer.purge("t", text=SECRET)
    for turn in "123":
        graph.invoke(say(SECRET, turn), THREAD, durability=durability)
    assert [m.content for m in said(graph)[::2]] == ["[redacted]", SECRET, SECRET, SECRET]


class Tier(enum.Enum):
    GOLD = "gold"


class Account(BaseModel):
    tier: Literal["gold", "basic"] = "basic"
    pin: int = Field(1, gt=0)


@dataclasses.dataclass
class Contact:
    email: str

    def __post_init__(self):
        assert "@" in self.email


class State(MessagesState):
    value: Any


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Account(tier="gold"), "gold"),
        ({"all": [Account(pin=4471)]}, "4471"),
        (Contact("ann@example.com"), "ann@example.com"),
    ],
)
def test_a_redaction_that_an_object_would_refuse_changes_nothing(backend, value, text):
    graph, checkpointer = backend.open(chat(reply, State))
    before = graph.invoke(say(f"It is {text}", "q") | {"value": value}, THREAD)
    with pytest.raises(UnloadableError, match="nothing was erased"):
        checkpointer.purge("t", text=text)
    assert graph.get_state(THREAD).values == before
    graph.update_state(THREAD, {"value": None})
    checkpointer.prune(["t"])
    assert checkpointer.purge("t", text=text).messages == 1


def test_so_does_one_that_the_graphs_own_state_would_refuse(backend):
    class Typed(Account):
        messages: Annotated[list, add_messages] = []
        name: str = ""

    graph, checkpointer = backend.open(
        StateGraph(Typed).add_node("node", lambda state: {}).add_edge(START, "node")
    )
    graph.invoke({"messages": "Mark has gold", "tier": "gold", "name": "Mark"}, THREAD)
    with pytest.raises(UnloadableError, match="Typed"):
        checkpointer.purge("t", text="gold")
    assert checkpointer.purge("t", text="Mark").complete
    state = graph.invoke(say("on"), THREAD)
    assert (state["tier"], state["name"]) == ("gold", "[redacted]")


def test_the_member_of_an_enum_is_a_name_and_stays(sqlite):
    graph, checkpointer = sqlite.open(chat(reply, State))
    graph.invoke(say("gold", "q") | {"value": Tier.GOLD}, THREAD)
    assert checkpointer.purge("t", text="gold").messages == 1
    assert graph.get_state(THREAD).values["value"] is Tier.GOLD


def test_a_plan_keeps_the_words_and_numbers_that_it_is_made_of(sqlite):
    class Planned(MessagesState):
        lg_context: dict

    graph, checkpointer = sqlite.open(chat(reply, Planned))
    plan = {"tools": ["search"], "usage": {"input": 4471}}
    graph.invoke(say("search 4471", "q") | {"lg_context": plan}, thread("t"))
    graph.update_state(THREAD, {"lg_context": plan})
    for text in ("search", "4471"):
        checkpointer.purge("t", text=text)
    assert graph.get_state(THREAD).values["lg_context"] == plan


def test_a_replay_after_the_only_question_was_purged_sends_a_valid_prompt(backend):
    model, checkpointer = scripted(), PurgingCheckpointer(backend.saver())
    graph = backend.drive(build_agent(model, [], "Be brief.", 8000, checkpointer=checkpointer))
    graph.invoke(say("hi"), THREAD)
    waiting = next(s for s in graph.get_state_history(THREAD) if s.next == ("model",))
    backend.drive(checkpointer).purge("t", message_ids=["hi"])
    graph.invoke(None, waiting.config)
    assert_valid(model.prompts[-1])
