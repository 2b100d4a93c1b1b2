"""A message's copies are found by identity, and a value that merely equals one is left alone."""

import operator
import threading
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.func import entrypoint
from langgraph.graph import MessagesState, add_messages
from langgraph.types import Command, Overwrite, interrupt

from lg_context.checkpoint import PurgingCheckpointer
from tests.checkpoint.backends import SECRET, THREAD, chat, reply, say
from tests.support import new_id, scripted

APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


def call(name, call_id=None, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": call_id or new_id()}])


def said(graph, config=THREAD):
    return graph.get_state(config).values["messages"]


def inputs(graph):
    history = graph.get_state_history(THREAD)
    return [snapshot.config for snapshot in history if snapshot.metadata["source"] == "input"]


def paying_agent(backend, paid, call_id=None):
    def pay(currency: str):
        """Pay."""
        paid.append(currency)

    def script(prompt):
        return (
            call("pay", call_id, currency=prompt[-1].text) if prompt[-1].type == "human" else "OK"
        )

    checkpointer, approval = PurgingCheckpointer(backend.saver()), {"pay": True}
    middleware = [HumanInTheLoopMiddleware(approval)]
    agent = create_agent(scripted(script), [pay], middleware=middleware, checkpointer=checkpointer)
    return backend.drive(agent), backend.drive(checkpointer)


def test_a_payment_that_awaits_approval_keeps_an_argument_that_equals_a_purged_message(backend):
    graph, checkpointer = paying_agent(backend, paid := [])
    waiting = graph.invoke(say("EUR"), THREAD)["__interrupt__"]
    checkpointer.purge("t", message_ids=["EUR"])
    assert list(graph.get_state(THREAD).interrupts) == waiting
    graph.invoke(APPROVE, THREAD)
    assert paid == ["EUR"]


def test_an_erased_call_leaves_its_approval_and_its_send(backend):
    graph, checkpointer = paying_agent(backend, [])
    graph.invoke(say(SECRET, "asked"), THREAD)
    made = graph.invoke(APPROVE, THREAD)["messages"][1]
    checkpointer.purge("t", message_ids=["asked", made.id])
    backend.assert_gone()


def test_so_it_leaves_an_approval_of_the_applications_own_form(backend):
    def review(state):
        made = state["messages"][-1].tool_calls[0]
        interrupt([{"action_request": {"action": made["name"], "args": made["args"]}}])

    builder = chat(lambda state: {"messages": [call("pay", account=SECRET)]})
    graph, checkpointer = backend.open(builder.add_node(review).add_edge("node", "review"))
    checkpointer.purge("t", message_ids=[graph.invoke(say("hi"), THREAD)["messages"][-1].id])
    backend.assert_gone()


def test_an_equal_call_with_a_reused_id_belongs_to_its_own_message(backend):
    graph, checkpointer = paying_agent(backend, paid := [], call_id="call_0")
    for turn in "12":
        graph.invoke(say("EUR", turn), THREAD)
        graph.invoke(APPROVE, THREAD)
    second = next(s for s in graph.get_state_history(THREAD) if s.next == ("tools",))
    checkpointer.purge("t", message_ids=[said(graph)[1].id])
    graph.invoke(None, second.config)
    assert paid == ["EUR"] * 3


def test_an_answer_to_an_interrupt_that_equals_a_purged_message_stays(backend):
    def node(state):
        if state["messages"][-1].id != "book":
            return reply(state)
        return {"messages": [AIMessage(f"{interrupt('flight?')},{interrupt('hotel?')}")]}

    graph, checkpointer = backend.open(chat(node))
    for given in (say("yes"), say("book"), Command(resume="yes")):
        graph.invoke(given, THREAD)
    checkpointer.purge("t", message_ids=["yes"])
    assert graph.invoke(Command(resume="no"), THREAD)["messages"][-1].text == "yes,no"


@pytest.mark.parametrize("nested", [False, True])
def test_an_answer_that_became_a_message_goes_with_it_even_if_overwritten(backend, nested):
    def node(state):
        key, _ = interrupt("key?")["text"], interrupt("sure?")
        return {"messages": [HumanMessage(key, id="secret")]}

    graph, _ = backend.open(chat(chat(node).compile() if nested else node))
    for given in (say("hi"), Command(resume={"text": SECRET}), Command(resume="yes")):
        graph.invoke(given, THREAD)
    graph.update_state(THREAD, {"messages": [RemoveMessage("secret")]})
    backend.assert_gone()
    assert backend.holds("yes")


class Custom(TypedDict):
    messages: Annotated[list, lambda left, right: add_messages(left, right)]
    priority: str


@pytest.mark.parametrize("written_by", ["ours", "stock"])
@pytest.mark.parametrize(
    "given", ["high", [("user", "high")], [{"role": "user", "content": "high"}]]
)
def test_only_the_input_that_a_message_was_made_from_goes_with_it(backend, given, written_by):
    builder = chat(reply, Custom)
    writer = backend.open(builder)[0] if written_by == "ours" else backend.stock(builder)
    for _ in range(2):
        writer.invoke({"messages": given, "priority": "high"}, THREAD)
    graph, _ = backend.open(builder)
    graph.update_state(THREAD, {"messages": [RemoveMessage(said(graph)[0].id)]})
    second, first = (graph.invoke(None, config) for config in inputs(graph))
    assert (first["priority"], second["priority"]) == ("high", "high")
    assert (first["messages"][0].text == "high", second["messages"][-2].text) == (False, "high")


def test_a_subagents_summary_leaves_the_task_in_its_parents_call(backend):
    filed, steps = [], iter([*map(call, ["look", "look", "look", "publish"]), "report"])

    @tool
    def look():
        """Look."""

    @tool
    def publish():
        """Publish."""
        return interrupt("approve?")

    sizes = {"trigger": ("messages", 6), "keep": ("messages", 2)}
    middleware = [SummarizationMiddleware(scripted(), **sizes)]
    helper = create_agent(scripted(lambda _: next(steps)), [look, publish], middleware=middleware)

    @tool
    def research(topic: str):
        """Research."""
        filed.append(helper.invoke({"messages": [HumanMessage(topic)]}) and topic)

    boss = scripted(lambda p: "done" if p[-1].type == "tool" else call("research", topic="Q3"))
    checkpointer = PurgingCheckpointer(backend.saver())
    graph = backend.drive(create_agent(boss, [research], checkpointer=checkpointer))
    graph.invoke(say("go"), THREAD)
    graph.invoke(Command(resume="yes"), THREAD)
    assert filed == ["Q3"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_reducer_that_drops_ids_removes_nothing_until_a_message_really_goes(backend, durability):
    class Formatted(TypedDict):
        messages: Annotated[list, add_messages(format="langchain-openai")]

    graph, _ = backend.open(chat(lambda state: {"messages": [AIMessage("OK.")]}, Formatted))
    for text in (SECRET, "two", "three"):
        graph.invoke(say(text, new_id()), THREAD, durability=durability)
    chats = [snapshot.values["messages"] for snapshot in graph.get_state_history(THREAD)]
    assert {messages[0].text for messages in chats if messages} == {SECRET}
    graph.update_state(THREAD, {"messages": Overwrite(said(graph)[1:])})
    backend.assert_gone()


@pytest.mark.parametrize("inside", [False, True])
def test_a_workflow_that_saves_a_chat_erases_what_it_removes(backend, inside):
    @entrypoint(checkpointer=PurgingCheckpointer(backend.saver()))
    def workflow(new, *, previous=None):
        messages = add_messages(previous or [], new)
        return entrypoint.final(value=None, save=messages[bool(inside and previous) :])

    graph = backend.drive(workflow)
    graph.invoke([{"role": "user", "content": SECRET}, AIMessage("OK.", id="kept")], THREAD)
    first = workflow.checkpointer.get(THREAD)["channel_values"]["__previous__"][0]
    graph.invoke(["on"] if inside else [RemoveMessage(first.id)], THREAD)
    backend.assert_gone()
    assert backend.holds("OK.")


def test_a_workflow_that_saves_only_its_last_answer_keeps_its_history(sqlite):
    @entrypoint(checkpointer=PurgingCheckpointer(sqlite.saver()))
    def workflow(text):
        return AIMessage(text.upper(), id=text)

    for text in ("one", "two", "three"):
        workflow.invoke(text, THREAD)
    assert "ONE" in repr(list(workflow.get_state_history(THREAD)))


def test_a_run_in_flight_does_not_bring_back_a_message_that_has_no_id(backend):
    class Plain(TypedDict):
        messages: Annotated[list, operator.add]

    def node(state):
        if state["messages"][-1]["content"] == "slow":
            update = {"messages": Overwrite(state["messages"][1:])}
            other = threading.Thread(target=graph.update_state, args=[THREAD, update, "node"])
            other.start()
            other.join()
        return {"messages": [{"role": "assistant", "content": "OK."}]}

    graph, _ = backend.open(chat(node, Plain))
    for text in (SECRET, "slow"):
        graph.invoke({"messages": [{"role": "user", "content": text}]}, THREAD, durability="sync")
    assert [message["content"] for message in said(graph)] == ["OK.", "slow", "OK."]
    backend.assert_gone()


class Edits(MessagesState):
    edits: list


def test_a_dict_that_only_says_remove_is_data(backend):
    graph, checkpointer = backend.open(chat(reply, Edits))
    graph.invoke(say("hi") | {"edits": [{"type": "remove", "id": "hi", "value": SECRET}]}, THREAD)
    assert checkpointer.purge("t", text=SECRET).complete
    backend.assert_gone()
