"""Every way in which a message leaves, every place that it hides in, and what is no removal."""

import operator
import time
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES, _messages_delta_reducer
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Overwrite, Send, interrupt
from pydantic import BaseModel

from lg_context.checkpoint import PurgingCheckpointer
from lg_context.scripted import ScriptedModel
from tests.checkpoint.backends import SECRET, THREAD, chat, ids, reply, say, thread

REMOVE = {"messages": [RemoveMessage("secret")]}


def strict_reducer(state, writes):
    for write in writes:
        state = add_messages(state, write)
    return state


class Delta(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer, snapshot_frequency=5)]


class StrictDelta(TypedDict):
    messages: Annotated[list, DeltaChannel(strict_reducer)]


def others(messages):
    return [message for message in messages if message.id != "secret"]


WAYS = {
    "remove": lambda messages: REMOVE["messages"],
    "remove_dict": lambda messages: [{"role": "remove", "id": "secret", "content": ""}],
    "remove_all": lambda messages: [RemoveMessage(REMOVE_ALL_MESSAGES), *others(messages)],
    "overwrite": lambda messages: Overwrite(others(messages)),
}


def remover(state):
    way = WAYS.get(state["messages"][-1].id)
    return {"messages": way(state["messages"])} if way else reply(state)


def tell(graph, config=THREAD, **options):
    graph.invoke(say("before"), config, **options)
    graph.invoke(
        {"messages": [{"role": "user", "content": SECRET, "id": "secret"}]}, config, **options
    )
    graph.invoke(say("after"), config, **options)


def now(graph, config=THREAD):
    return ids(graph.get_state(config).values["messages"])


KEPT = ["before", "re:before", "re:secret", "after", "re:after"]


@pytest.mark.parametrize("state", [MessagesState, Delta, StrictDelta])
def test_a_message_is_erased_however_it_leaves(backend, state):
    graph, _ = backend.open(chat(remover, state))
    cases = list(zip([*WAYS] * 3, ["sync", "async", "exit"] * 4, strict=True))
    # Each state takes a third of the pairs, which still has every way and every mode.
    start = 4 * [MessagesState, Delta, StrictDelta].index(state)
    for way, durability in cases[start : start + 4]:
        config = thread(f"{way} {durability}")
        tell(graph, config, durability=durability)
        assert backend.holds()
        graph.invoke(say(way), config, durability=durability)
        assert not backend.holds(), config
        assert now(graph, config) == [*KEPT, way]
        for snapshot in graph.get_state_history(config):
            assert "secret" not in ids(snapshot.values.get("messages", []))


@pytest.mark.parametrize("state", [MessagesState, Delta])
def test_update_state_and_a_command_on_a_finished_thread_erase(backend, state):
    graph, _ = backend.open(chat(reply, state))
    for way in ("remove", "overwrite", "remove_all"):
        for name, apply in {
            "update": lambda config, update: graph.update_state(config, update),
            "command": lambda config, update: graph.invoke(Command(update=update), config),
        }.items():
            config = thread(f"{way} {name}")
            tell(graph, config)
            apply(config, {"messages": WAYS[way](graph.get_state(config).values["messages"])})
            assert not backend.holds(), config
            assert now(graph, config) == KEPT
            assert ids(graph.invoke(say("on"), config)["messages"]) == [*KEPT, "on", "re:on"]


@pytest.mark.parametrize("state", [MessagesState, StrictDelta])
def test_a_command_that_removes_the_last_message_leaves_no_stand_in(backend, state):
    graph, _ = backend.open(chat(reply, state))
    graph.invoke(say("hi"), THREAD)
    graph.invoke(Command(update={"messages": [RemoveMessage("re:hi")]}), THREAD)
    assert now(graph) == ["hi"]
    assert ids(graph.invoke(say("on"), THREAD)["messages"]) == ["hi", "on", "re:on"]


def test_old_checkpoints_load_and_resume_without_the_message(backend):
    graph, _ = backend.open()
    tell(graph)
    graph.update_state(THREAD, REMOVE)
    backend.assert_gone()
    for snapshot in list(graph.get_state_history(THREAD)):
        assert SECRET not in repr(graph.invoke(None, snapshot.config))


def test_a_removal_reaches_all_versions_and_branches_but_no_other_thread(backend):
    graph, _ = backend.open()
    tell(graph)
    fork = graph.get_state(THREAD).config
    graph.update_state(fork, say(f"edited {SECRET}", "secret"))
    graph.invoke(say("another thread's", "secret"), thread("other"))
    graph.update_state(fork, REMOVE)
    backend.assert_gone()
    assert graph.get_state(thread("other")).values["messages"][0].content == "another thread's"


def test_absence_from_a_fork_and_an_edit_are_no_removals(backend):
    graph, _ = backend.open()
    graph.invoke(say("first"), THREAD)
    early = graph.get_state(THREAD).config
    graph.invoke(say(SECRET, "secret"), THREAD)
    late = graph.get_state(THREAD).config
    graph.update_state(late, say("edited", "secret"))
    graph.invoke(say("elsewhere"), early)
    assert graph.get_state(late).values["messages"][2].content == SECRET


def test_an_option_erases_superseded_versions(backend):
    graph, _ = backend.open(erase_superseded=True)
    tell(graph)
    old = graph.get_state(THREAD).config
    graph.update_state(THREAD, say("my key is ***", "secret"))
    backend.assert_gone()
    assert graph.get_state(old).values["messages"][2].content == "my key is ***"


def test_an_option_leaves_removed_messages_to_purge(backend):
    graph, checkpointer = backend.open(erase_removed=False)
    tell(graph)
    graph.update_state(THREAD, REMOVE)
    assert SECRET in repr(list(graph.get_state_history(THREAD)))
    checkpointer.purge("t", message_ids=["secret"])
    backend.assert_gone()


@pytest.mark.parametrize("state", [MessagesState, Delta])
def test_an_id_can_be_used_again_after_its_removal(backend, state):
    graph, _ = backend.open(chat(reply, state))
    for durability in ("sync", "async", "exit"):
        config = thread(durability)
        tell(graph, config)
        graph.update_state(config, REMOVE)
        graph.invoke(say("new words", "secret"), config, durability=durability)
        assert graph.get_state(config).values["messages"][-1].content == "new words"
        assert not backend.holds()


def test_a_removal_that_is_never_applied_erases_nothing(backend):
    builder = chat(lambda state: REMOVE if state["messages"][-1].id == "go" else reply(state))
    builder.add_node(
        "wait", lambda state: (state["messages"][-1].id == "go" and interrupt("?")) or {}
    )
    graph, _ = backend.open(builder.add_edge(START, "wait"))
    tell(graph)
    graph.invoke(say("go"), THREAD)
    assert graph.invoke(say("instead"), THREAD)["messages"][2].content == SECRET
    assert graph.get_state(THREAD).values["messages"][2].content == SECRET


class Channels(MessagesState):
    archive: list
    draft: AIMessage
    side: Annotated[list, add_messages]


def test_a_message_stays_while_another_channel_holds_it(backend, caplog):
    graph, _ = backend.open(chat(reply, Channels))
    tell(graph)
    graph.update_state(THREAD, {"archive": graph.get_state(THREAD).values["messages"]})
    graph.update_state(THREAD, REMOVE)
    assert "'archive'" in caplog.text
    assert SECRET not in caplog.text
    assert graph.get_state(THREAD).values["archive"][2].content == SECRET
    backend.open(chat(reply, Channels))[0].update_state(THREAD, {"archive": []})
    backend.assert_gone()


def test_channels_are_watched_when_named_or_sent_a_remove_message(backend):
    graph, _ = backend.open(chat(reply, Channels), channels=["archive"])
    values = {
        "draft": AIMessage("old draft"),
        "archive": [AIMessage("old archive")],
        "side": [AIMessage(SECRET, id="secret")],
    }
    graph.invoke(say("hi") | values, THREAD)
    graph.update_state(THREAD, {"draft": AIMessage(""), "archive": [], "side": REMOVE["messages"]})
    backend.assert_gone()
    assert not backend.holds("old archive")
    assert "old draft" in repr(list(graph.get_state_history(THREAD)))


@pytest.mark.parametrize(
    "given", [SECRET, [("user", SECRET)], [{"role": "user", "content": SECRET}]]
)
def test_input_without_an_id_under_a_custom_reducer_is_erased(backend, given):
    class Custom(TypedDict):
        messages: Annotated[list, lambda left, right: add_messages(left, right)]

    graph, _ = backend.open(chat(reply, Custom))
    first = graph.invoke({"messages": given}, THREAD)["messages"][0]
    graph.update_state(THREAD, {"messages": [RemoveMessage(first.id)]})
    backend.assert_gone()


@pytest.mark.parametrize(
    "late", [SECRET, {"role": "user", "content": SECRET}, HumanMessage(SECRET, id="secret")]
)
def test_a_write_that_arrives_after_the_removal_is_erased_too(backend, late):
    def name_it(left, right):
        return add_messages(left, HumanMessage(right, id="secret") if right == SECRET else right)

    class Custom(TypedDict):
        messages: Annotated[list, name_it]

    graph, checkpointer = backend.open(chat(reply, Custom))
    graph.invoke({"messages": SECRET}, THREAD)
    made_under = list(graph.get_state_history(THREAD))[-1].config
    graph.update_state(THREAD, REMOVE)
    checkpointer.put_writes(made_under, [("messages", [late])], "slow task")
    backend.assert_gone()


def test_a_write_that_arrives_before_the_removal_can_add_the_message_again(backend):
    graph, checkpointer = backend.open()
    graph.invoke(say("again", "secret"), THREAD)
    saved = checkpointer.get_tuple(THREAD)
    removed, *rest = saved.checkpoint["channel_values"]["messages"]
    child = saved.checkpoint | {
        "id": "2" + saved.checkpoint["id"][1:],
        "channel_values": {"messages": rest},
    }
    at_child = {"configurable": saved.config["configurable"] | {"checkpoint_id": child["id"]}}
    checkpointer.put_writes(at_child, [("messages", [removed])], "quick task")
    checkpointer.put(saved.config, child, saved.metadata, {})
    assert checkpointer.get_tuple(at_child).pending_writes == [
        ("quick task", "messages", [removed])
    ]


def test_a_channels_first_remove_message_can_arrive_after_its_checkpoint(backend):
    graph, checkpointer = backend.open(chat(reply, Channels))
    graph.invoke(say("hi") | {"side": [AIMessage(SECRET, id="secret")]}, THREAD)
    parent = graph.get_state(THREAD).config
    graph.update_state(THREAD, {"side": Overwrite([])})
    assert backend.holds()
    checkpointer.put_writes(parent, [("side", REMOVE["messages"])], "slow task")
    backend.assert_gone()


def test_plain_dicts_without_ids_are_stored_once_and_erased(backend):
    class Plain(TypedDict):
        messages: Annotated[list, operator.add]

    answer = {"role": "assistant", "content": "OK."}
    graph, _ = backend.open(chat(lambda state: {"messages": [answer]}, Plain))
    for text in (SECRET, "two", "three"):
        said = graph.invoke({"messages": [{"role": "user", "content": text}]}, THREAD)["messages"]
    graph.update_state(THREAD, {"messages": Overwrite(said[2:])})
    backend.assert_gone()
    assert graph.get_state(THREAD).values["messages"] == said[2:]


def test_copies_in_sends_interrupts_resume_values_and_models_are_erased(backend):
    class Job(BaseModel):
        history: list[HumanMessage | AIMessage]
        last: HumanMessage

    def ask(state):
        return {"messages": [HumanMessage(interrupt("Your key?"), id="secret")]}

    def work(job):
        interrupt({"about": job["last"] if isinstance(job, dict) else job.last})

    def fan_out(state):
        job = {"history": state["messages"], "last": state["messages"][-1]}
        return [Send("work", job), Send("work", Job(**job))]

    builder = chat(ask).add_node("work", work).add_conditional_edges("node", fan_out)
    graph, _ = backend.open(builder)
    graph.invoke(say("hi"), THREAD)
    waiting = graph.invoke(Command(resume=SECRET), THREAD)["__interrupt__"]
    graph.invoke(Command(resume={each.id: "done" for each in waiting}), THREAD)
    graph.update_state(THREAD, REMOVE, as_node="work")
    backend.assert_gone()


@pytest.mark.parametrize("own_memory", [None, True])
def test_a_removal_reaches_subgraph_copies(backend, own_memory):
    graph, _ = backend.open(chat(chat().compile(checkpointer=own_memory)))
    tell(graph)
    graph.update_state(THREAD, REMOVE)
    assert ids(graph.invoke(say("on"), THREAD)["messages"]) == [*KEPT, "on", "re:on"]
    backend.assert_gone()


class SlowParent(PurgingCheckpointer):
    """The outermost graph's checkpoints arrive after those of its subgraphs."""

    def put(self, config, *arguments):
        time.sleep(0 if config["configurable"]["checkpoint_ns"] else 0.05)
        return super().put(config, *arguments)


@pytest.mark.parametrize("kind", [PurgingCheckpointer, SlowParent])
@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_subgraph_erases_its_own_messages_but_not_its_parents(backend, durability, kind):
    def note(state):
        return {"messages": [AIMessage("private note", id="note")]}

    def drop(state):
        return {"messages": [RemoveMessage("note"), RemoveMessage("secret")]}

    inner = StateGraph(MessagesState).add_sequence([note, drop]).add_edge(START, "note")
    graph = backend.drive(chat(chat(inner.compile()).compile()).compile(kind(backend.saver())))
    graph.invoke(say(SECRET, "secret"), THREAD, durability=durability)
    assert graph.get_state(THREAD).values["messages"][0].content == SECRET
    assert not backend.holds("private note")


def with_memory(prompts, node=reply):
    def look(state):
        prompts.append([message.content for message in state["messages"]])
        return node(state)

    return chat(look).compile(checkpointer=True)


def test_a_subgraph_that_drops_a_message_leaves_it_to_its_sibling(backend):
    class Question(TypedDict):
        text: str

    def both(state):
        for helper in helpers:
            helper.invoke(say(state["text"]))

    prompts = []
    helpers = [
        with_memory([], lambda s: {"messages": Overwrite(s["messages"][-1:])}),
        with_memory(prompts),
    ]
    graph, _ = backend.open(chat(both, Question))
    for text in ("one", "two", "three"):
        graph.invoke({"text": text}, THREAD)
    assert prompts[-1] == ["one", "OK.", "two", "OK.", "three"]


def test_a_subgraph_that_overtakes_its_parents_removal_does_not_keep_the_message(backend):
    def trim(state):
        return {"messages": [RemoveMessage(message.id) for message in state["messages"][:-1]]}

    def delegate(state):
        helper.invoke({"messages": state["messages"][-1:]})

    helper = with_memory([], lambda state: time.sleep(0.3) or reply(state))
    builder = StateGraph(MessagesState).add_sequence([trim, delegate]).add_edge(START, "trim")
    graph = backend.drive(builder.compile(SlowParent(backend.saver())))
    for given in (say(SECRET, "secret"), say("two")):
        graph.invoke(given, THREAD)
    backend.assert_gone()


def test_a_channel_of_one_message_still_holds_a_message_after_a_purge(sqlite):
    graph, checkpointer = sqlite.open(chat(reply, Channels))
    graph.invoke(say("one") | {"draft": AIMessage(SECRET, id="draft")}, THREAD)
    checkpointer.purge("t", message_ids=["draft"])
    assert graph.invoke(say("two"), THREAD)["draft"] == AIMessage("", id="erased:draft")


def test_a_new_turn_sees_no_stand_in(backend):
    graph, checkpointer = backend.open(chat(with_memory(prompts := [])))
    graph.invoke(say("one"), THREAD)
    checkpointer.purge("t", message_ids=["re:one"])
    assert ids(graph.invoke(say("two"), THREAD)["messages"]) == ["one", "two", "re:two"]
    assert prompts[-1] == ["one", "two"]


@pytest.mark.parametrize("given", [SECRET, [SECRET], [("user", SECRET)], ("user", SECRET)])
def test_shorthands_are_erased_from_a_delta_channel(backend, given):
    graph, _ = backend.open(chat(lambda state: {}, StrictDelta))
    assert graph.invoke({"messages": given}, THREAD)["messages"][0].content == SECRET
    graph.invoke({"messages": [RemoveMessage(REMOVE_ALL_MESSAGES)]}, THREAD)
    backend.assert_gone()


def test_pairs_that_no_reducer_converts_are_erased(backend):
    class Plain(TypedDict):
        messages: Annotated[list, operator.add]

    graph, _ = backend.open(chat(lambda state: {"messages": [("ai", "OK.")]}, Plain))
    for text in (SECRET, "two"):
        graph.invoke({"messages": [("user", text)]}, THREAD)
    graph.update_state(THREAD, {"messages": Overwrite([("user", "two"), ("ai", "OK.")])})
    backend.assert_gone()
    assert graph.get_state(THREAD).values["messages"] == [["user", "two"], ["ai", "OK."]]


@pytest.mark.parametrize("kind", ["tool node", "delta", "create_agent"])
def test_resuming_before_a_removed_payment_pays_nothing(backend, kind):
    paid = []

    def pay(account: str):
        """Pay."""
        paid.append(account)
        return "paid"

    def script(messages):
        last = messages[-1]
        if isinstance(last, ToolMessage) or not last.content or last.type == "ai":
            return AIMessage("Done.")
        call = {"name": "pay", "args": {"account": last.content[::-1]}, "id": f"c{last.id}"}
        return AIMessage("", tool_calls=[call], id=f"call {last.id}")

    if kind == "create_agent":
        checkpointer = PurgingCheckpointer(backend.saver())
        agent = create_agent(ScriptedModel(script=script), [pay], checkpointer=checkpointer)
        graph = backend.drive(agent)
    else:
        state = Delta if kind == "delta" else MessagesState
        builder = chat(lambda state: {"messages": [script(state["messages"])]}, state)
        builder.add_node("tools", ToolNode([pay])).add_edge("tools", "node")
        graph, _ = backend.open(builder.add_conditional_edges("node", tools_condition))
    graph.invoke(say("one"), THREAD)
    graph.invoke(say(SECRET[::-1], "two"), THREAD)
    waited = next(s for s in graph.get_state_history(THREAD) if s.next == ("tools",))
    graph.update_state(THREAD, {"messages": [RemoveMessage("call two")]})
    graph.invoke(None, waited.config)
    assert paid == ["eno", SECRET]
    backend.assert_gone()
