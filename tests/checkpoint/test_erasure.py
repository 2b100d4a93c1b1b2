"""`purge`, derived text, and runs that are still going when something is erased."""

import json
import operator
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, interrupt

from lg_context import provenance
from lg_context.checkpoint import PurgingCheckpointer, SummarizedError
from lg_context.provenance import REPLACES, derive, erased
from tests.checkpoint.backends import SECRET, THREAD, chat, ids, reply, say, thread


class State(MessagesState):
    lg_context: dict
    profile: dict
    note: str
    log: Annotated[list, operator.add]


def values(graph):
    return graph.get_state(THREAD).values


def test_purge_by_id_has_a_dry_run_and_a_receipt_without_text(backend):
    graph, checkpointer = backend.open()
    graph.invoke(say(SECRET, "secret"), THREAD)
    rehearsal = checkpointer.purge("t", message_ids=["secret", "typo"], dry_run=True)
    assert (rehearsal.messages, rehearsal.not_found, rehearsal.complete) == (1, ("typo",), False)
    assert values(graph)["messages"][0].content == SECRET
    receipt = backend.open()[1].purge("t", message_ids=["secret"])
    assert (receipt.messages, receipt.complete) == (1, True)
    assert SECRET not in repr(receipt)
    assert ids(values(graph)["messages"]) == ["re:secret"]
    backend.assert_gone()


def test_purge_by_text_reaches_every_place_and_keeps_the_rest(backend):
    def node(state):
        if state["messages"][-1].id == "fail":
            raise ValueError(f"bad key {SECRET}")
        answer = interrupt({"confirm": SECRET})
        call = {"name": "login", "args": {"id": SECRET, SECRET: 1}, "id": "c1"}
        return {
            "messages": [
                AIMessage([{"type": "text", "text": f"Using {SECRET}."}], tool_calls=[call]),
                ToolMessage(answer, tool_call_id="c1", artifact={"raw": SECRET.encode()}),
            ],
            "profile": {"keys": {SECRET}},
            "note": f"key: {SECRET}",
            "lg_context": {"summary": derive(f"The key is {SECRET}", [])},
        }

    graph, checkpointer = backend.open(chat(node, State))
    graph.invoke(say(f"Mine is {SECRET}!", "m"), THREAD | {"metadata": {"title": f"On {SECRET}"}})
    graph.invoke(Command(resume=f"yes, {SECRET}"), THREAD)
    with pytest.raises(ValueError, match="bad key"):
        graph.invoke(say("fail"), THREAD)
    rehearsal = checkpointer.purge("t", text=SECRET, dry_run=True)
    assert backend.holds()
    receipt = checkpointer.purge("t", text=SECRET)
    backend.assert_gone()
    assert vars(rehearsal) == vars(receipt) | {"dry_run": True}
    assert (receipt.messages, receipt.derived, receipt.metadata) == (3, 1, 2)
    state = values(graph)
    assert (state["messages"][0].content, state["note"]) == (
        "Mine is [redacted]!",
        "key: [redacted]",
    )
    assert state["messages"][1].tool_calls[0]["args"] == {"id": "[redacted]", "[redacted]": 1}
    assert state["profile"] == {"keys": {"[redacted]"}}


@pytest.mark.parametrize("text", ['pa"ss\\wörd\n1', "我的密钥", "4471", "content", "human"])
def test_redaction_handles_escapes_and_spares_ids_and_structure(sqlite, text):
    graph, checkpointer = sqlite.open(chat(reply, State))
    message = HumanMessage(f"a {text} b", id="id-4471", additional_kwargs={"j": json.dumps([text])})
    graph.invoke({"messages": [message], "lg_context": {"id-4471": ["id-4471"]}}, THREAD)
    checkpointer.purge("t", text=text)
    kept = values(graph)["messages"][0]
    assert (kept.id, kept.type, kept.content) == ("id-4471", "human", "a [redacted] b")
    assert kept.additional_kwargs == {"j": '["[redacted]"]'}
    assert values(graph)["lg_context"] == {"id-4471": ["id-4471"]}


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"text": ""},
        {"text": " a   "},
        {"text": "the"},
        {"text": 4471},
        {"message_ids": []},
        {"message_ids": "abc"},
        {"message_ids": ["a"], "text": SECRET},
    ],
)
def test_an_empty_short_or_ambiguous_purge_is_refused(sqlite, arguments):
    with pytest.raises((TypeError, ValueError), match=r"message_ids|text"):
        sqlite.open()[1].purge("t", **arguments)


def test_messages_keep_their_place_when_a_key_above_them_is_redacted(sqlite):
    graph, checkpointer = sqlite.open(chat(reply, State))
    filed = [HumanMessage("filed", id="filed")]
    graph.invoke(say("hi") | {"profile": {"Mark": {"is_marked": filed}}}, THREAD)
    checkpointer.purge("t", text="Mark")
    assert values(graph)["profile"] == {"[redacted]": {"is_marked": filed}}


def test_purging_a_call_or_a_result_leaves_a_valid_chat(backend):
    graph, checkpointer = backend.open()
    messages = [HumanMessage("go", id="go")]
    for n in "12":
        call = {"name": "f", "args": {}, "id": "reused"}
        messages += [AIMessage("", tool_calls=[call], id=f"call{n}")]
        messages += [ToolMessage(SECRET, tool_call_id="reused", id=f"result{n}")]
    graph.invoke({"messages": messages}, THREAD)
    assert checkpointer.purge("t", message_ids=["call1", "result2"]).messages == 3
    graph.invoke(say("on"), THREAD)
    kept = values(graph)["messages"]
    assert ids(kept) == ["go", "call2", "erased:result2", "re:result2", "on", "re:on"]
    assert (kept[2].content, kept[2].tool_call_id) == ("", "reused")
    backend.assert_gone()


def test_a_purged_last_message_has_a_stand_in_only_while_it_is_last(backend):
    graph, checkpointer = backend.open()
    graph.invoke(say("hi"), THREAD)
    checkpointer.purge("t", message_ids=["re:hi"])
    assert [(m.type, m.content) for m in values(graph)["messages"]] == [("human", "hi"), ("ai", "")]
    graph.invoke(say("on"), THREAD)
    assert ids(values(graph)["messages"]) == ["hi", "on", "re:on"]


@pytest.mark.parametrize("how", ["removal", "id", "text", "edit"])
def test_derived_text_goes_with_any_of_its_sources(backend, how):
    graph, checkpointer = backend.open(chat(reply, State), erase_superseded=True)
    doomed, other = derive("a paraphrase", ["secret", "x"]), derive("unrelated", ["x"])
    graph.invoke(say(SECRET, "secret") | {"lg_context": {"parts": [doomed, other]}}, THREAD)
    assert values(graph)["lg_context"] == {"parts": [doomed, other]}
    {
        "removal": lambda: graph.update_state(THREAD, {"messages": [RemoveMessage("secret")]}),
        "id": lambda: checkpointer.purge("t", message_ids=["secret"]),
        "text": lambda: checkpointer.purge("t", text=SECRET),
        "edit": lambda: graph.update_state(THREAD, say("edited", "secret")),
    }[how]()
    assert values(graph)["lg_context"] == {"parts": [erased(doomed), other]}
    graph.update_state(THREAD, {"lg_context": {"again": doomed}})
    backend.assert_gone("a paraphrase")
    rebuilt = derive("rebuilt", ["x"])
    graph.invoke(say("on") | {"lg_context": {"summary": rebuilt}}, THREAD)
    assert values(graph)["lg_context"] == {"summary": rebuilt}


def test_a_record_first_written_after_its_source_was_removed_is_erased(backend):
    graph, _ = backend.open(chat(reply, State))
    graph.invoke(say(SECRET, "secret"), THREAD)
    graph.update_state(THREAD, {"messages": [RemoveMessage("secret")]})
    graph.update_state(THREAD, {"lg_context": {"late": derive(SECRET, ["secret"])}})
    backend.assert_gone()


def test_a_record_is_stored_once_however_the_plan_changes(sqlite):
    graph, checkpointer = sqlite.open(chat(reply, State))
    record = derive(SECRET, map(str, range(5000)))
    for turn in range(5):
        graph.invoke(say(f"m{turn}") | {"lg_context": {"turn": turn, "summary": record}}, THREAD)
    checkpointer.vacuum()
    assert sqlite.stored().count(SECRET.encode()) == 1


def test_records_that_extend_each_other_share_their_sources(backend):
    graph, checkpointer = backend.open(chat(reply, State))
    sources = [f"source-{n}." for n in range(1000)]
    graph.invoke(say(SECRET, sources[300]), THREAD)
    made = [derive(f"summary {count}", sources[:count]) for count in (200, 640, 1000)]
    for record in made:
        graph.update_state(THREAD, {"lg_context": {"summary": record, "first": made[0]}})
    checkpointer.prune(["t"])
    checkpointer.vacuum()
    assert backend.stored().count(b"source-7.") == 1
    assert values(backend.open(chat(reply, State))[0])["lg_context"]["summary"] == made[-1]
    checkpointer.purge("t", message_ids=[sources[300]])
    assert values(graph)["lg_context"] == {"summary": erased(made[-1]), "first": made[0]}


def test_a_persisted_summary_outlives_what_it_replaces_unless_the_user_agrees(backend):
    graph, checkpointer = backend.open()
    graph.invoke(say("original words", "secret"), THREAD)
    summary = {"role": "user", "content": SECRET, "id": "sum", REPLACES: ["secret", "re:secret"]}
    graph.update_state(THREAD, {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), summary]})
    graph.invoke(say("on"), THREAD)
    backend.assert_gone("original words")
    with pytest.raises(SummarizedError, match=r"purge\(text="):
        checkpointer.purge("t", message_ids=["secret", "on"])
    assert ids(values(graph)["messages"]) == ["sum", "on", "re:on"]
    checkpointer.purge("t", message_ids=["secret"], drop_summaries=True)
    backend.assert_gone()


@pytest.mark.parametrize("what", [{"message_ids": ["secret"]}, {"text": SECRET}])
def test_a_run_in_flight_cannot_bring_back_what_another_process_purged(backend, what):
    elsewhere = PurgingCheckpointer(backend.saver())

    def purge(state, config):
        if state["messages"][-1].id == "go":
            elsewhere.purge(config["configurable"]["thread_id"], **what)
            return {"lg_context": {"summary": derive("a paraphrase", ["secret"])}}
        return {}

    builder = StateGraph(State).add_sequence([("purge", purge), ("inner", chat().compile())])
    graph, _ = backend.open(builder.add_edge(START, "purge"))
    note = {"note": SECRET} if "text" in what else {}
    for durability in ("sync", "async", "exit"):
        config = thread(durability)
        graph.invoke(say(f"key {SECRET}", "secret") | note, config)
        graph.invoke(say("go"), config, durability=durability)
        assert not backend.holds()
        assert not backend.holds("a paraphrase")
        assert ids(graph.invoke(say("on"), config)["messages"])[-4:] == [
            "go",
            "re:go",
            "on",
            "re:on",
        ]


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_after_a_purge_the_same_id_and_the_same_words_can_be_said_again(backend, durability):
    graph, checkpointer = backend.open()
    graph.invoke(say("old words", "1"), THREAD)
    checkpointer.purge("t", message_ids=["1"])
    graph.invoke(say(SECRET, "1"), THREAD, durability=durability)
    assert values(graph)["messages"][-1].content == SECRET
    checkpointer.purge("t", text=SECRET)
    graph.invoke(say(SECRET, "2"), THREAD)
    assert [m.content for m in values(graph)["messages"][-3:]] == ["[redacted]", SECRET, "OK."]


class Holder:
    address = "test:holder"

    def __init__(self):
        self.calls, self.down, self.told = [], False, []
        provenance.open_holders[self.address] = self
        provenance.listeners.add(self)

    def erase(self, thread_id, *, message_ids=None, text=None, dry_run=False):
        if self.down:
            raise ConnectionError
        self.calls += [] if dry_run else [(thread_id, message_ids and set(message_ids), text)]
        return 1

    def thread_erased(self, thread_id):
        self.told.append(thread_id)


def test_every_erasure_reaches_linked_holders_and_listeners(backend):
    holder, (graph, linker) = Holder(), backend.open()
    linker.link("t", holder.address)
    for text in ("a", "b", "c"):
        graph.invoke(say(text), THREAD)
    graph.update_state(THREAD, {"messages": [RemoveMessage("a")]})
    assert holder.told == ["t"]
    _, checkpointer = backend.open()
    assert checkpointer.purge("t", message_ids=["b"], dry_run=True).cache_entries == 1
    assert checkpointer.purge("t", message_ids=["b"]).cache_entries == 1
    checkpointer.purge("t", text=SECRET)
    checkpointer.delete_thread("t")
    assert holder.calls == [
        ("t", {"a"}, None),
        ("t", {"b"}, None),
        ("t", None, [SECRET]),
        ("t", None, None),
    ]
    assert len(holder.told) == 4


def test_a_receipt_names_a_holder_that_is_down_and_the_next_open_reaches_it(backend):
    holder, (graph, checkpointer) = Holder(), backend.open()
    graph.invoke(say(SECRET, "secret"), THREAD)
    checkpointer.link("t", holder.address)
    holder.down = True
    receipt = checkpointer.purge("t", text=SECRET)
    assert (receipt.complete, receipt.unreached) == (False, (holder.address,))
    assert not backend.holds()
    holder.down = False
    for _ in range(2):
        backend.open()[1].setup()
    assert holder.calls == [("t", None, None)]
