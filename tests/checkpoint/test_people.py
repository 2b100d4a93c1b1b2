"""Erasing by person, by pattern and by age, and the receipts for it."""

import asyncio
import json
import operator
import re
import threading
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from lg_context import Budget, PurgingCheckpointer, ResponseCache, Summarize, build_agent
from tests.checkpoint.backends import SECRET, THREAD, chat, ids, reply, say
from tests.support import assert_valid, pipeline, scripted, send, step, text_of, user, words

ANN, KEYS = {"user_id": "ann"}, re.compile(r"sk-\w+")


def of(person, name):
    return {"configurable": {"thread_id": name, "user_id": person}}


def history(checkpointer, name):
    return list(checkpointer.list({"configurable": {"thread_id": name}}))


@pytest.fixture
def people(backend):
    """Ann has a thread of ours with a subgraph, and a stock one. So has Bob."""
    nested = StateGraph(MessagesState).add_node("inner", chat().compile()).add_edge(START, "inner")
    graph, checkpointer = backend.open(nested)
    stock = backend.stock(nested)
    for person in ("ann", "bob"):
        graph.invoke(say(f"{person} has {SECRET}", "m"), of(person, f"{person}-new"))
        stock.invoke(say(f"{person} has {SECRET}", "m"), of(person, f"{person}-old"))
    return checkpointer


@pytest.mark.parametrize("how", ["delete", "purge"])
def test_a_person_is_erased_and_nobody_else_is_touched(backend, people, how):
    def erase(**options):
        if how == "delete":
            return people.delete_threads(where=ANN, **options)
        return people.purge(where=ANN, text=KEYS, **options)

    before, steps = [history(people, name) for name in ("bob-new", "bob-old")], []
    dry = erase(dry_run=True)
    assert backend.holds(f"ann has {SECRET}")

    receipt = erase(progress=lambda *step: steps.append(step))

    assert (receipt.complete, dry.complete) == (True, False)
    assert vars(receipt) == vars(dry) | {"dry_run": False}
    assert (receipt.thread_ids, receipt.searched) == (("ann-new", "ann-old"), 2)
    assert steps == [(1, 2), (2, 2)]
    assert not backend.holds(f"ann has {SECRET}")
    assert [history(people, name) for name in ("bob-new", "bob-old")] == before
    assert [found.thread_id for found in people.find(SECRET)] == ["bob-new", "bob-old"]
    assert people.find(SECRET, where=ANN) == []
    assert json.loads(receipt.to_json())["complete"]
    assert (erase().complete, erase().threads) == (True, 0)


def test_erasing_a_person_decodes_nothing_of_anyone_elses(sqlite):
    graph, checkpointer = sqlite.open()
    graph.invoke(say(SECRET, "m"), of("ann", "1"))
    graph.invoke(say("hi"), of("bob", "2"))
    with checkpointer.engine.transaction(write=True) as tx:
        tx.run("UPDATE checkpoints SET checkpoint = x'c1' WHERE thread_id = '2'", ())
    assert sqlite.open()[1].purge(where=ANN, text=SECRET).complete
    assert sqlite.open()[1].delete_threads(where=ANN).threads == 1
    assert sqlite.open()[1].purge(all_threads=True, text=SECRET).remaining == (
        "all (FormatError) of thread 2",
    )


def test_a_list_of_texts_patterns_and_kinds_is_purged_from_all_threads(
    backend, people, monkeypatch
):
    monkeypatch.setattr("lg_context.checkpoint.selection.PAGE", 2)
    graph, _ = backend.open()
    graph.invoke(say("Blue Heron, at cy@example.com", "m"), of("cy", "cy"))
    graph.invoke(say("nothing to see", "m"), of("di", "di"))

    receipt = people.purge(all_threads=True, text=["Blue Heron", KEYS], kinds=["email"])

    assert (receipt.complete, receipt.threads, receipt.searched) == (True, 5, 6)
    for text in (SECRET, "Heron", "cy@example.com"):
        backend.assert_gone(text)
    formats = {row["thread_id"]: row["format"] for row in people.threads({"user_id": "bob"})}
    assert formats == {"bob-new": "lg-context", "bob-old": "stock"}
    assert people.threads(ANN)[0]["metadata"] == ANN


def test_a_thread_with_no_match_keeps_even_its_reasoning(sqlite):
    thinking = AIMessage([{"type": "thinking", "thinking": "Hm.", "signature": "s"}, "OK."])
    graph, checkpointer = sqlite.open(chat(lambda _: {"messages": [thinking]}))
    graph.update_state(THREAD, {"messages": [user("gone", id="gone"), user("stays")]}, "node")
    graph.invoke({"messages": [RemoveMessage("gone")]}, THREAD)
    before = history(checkpointer, "t")
    assert not checkpointer.purge(all_threads=True, text=KEYS).changes
    assert history(checkpointer, "t") == before
    assert "Hm." in repr(before)


def test_a_where_that_finds_nobody_says_so(people):
    assert people.purge(where={"user_id": "anne"}, text=SECRET).not_found == ("user_id",)
    assert people.delete_threads(where={"userid": "ann"}).not_found == ("userid",)


@pytest.mark.parametrize(
    "arguments",
    [
        *({"where": where, "text": SECRET} for where in ({}, {"user_id": None}, {"a": ""}, "ann")),
        *({"all_threads": True, "text": text} for text in ([], re.compile("a*"), [SECRET, "a"], 7)),
        {"text": SECRET},
        {"where": ANN, "all_threads": True, "text": SECRET},
        {"where": ANN, "message_ids": ["m"]},
    ],
)
def test_a_purge_that_could_be_misread_is_refused(sqlite, arguments):
    graph, checkpointer = sqlite.open()
    graph.invoke(say(SECRET, "m"), THREAD)
    with pytest.raises((ValueError, TypeError)):
        checkpointer.purge(**arguments)
    with pytest.raises((ValueError, TypeError)):
        checkpointer.delete_threads(where={"user_id": None})
    assert sqlite.holds()


@pytest.mark.parametrize("name", ["ann@example.com", "chat-ann@example.com", "ann@example.com_2"])
def test_a_receipt_does_not_repeat_the_text_in_an_id(sqlite, name):
    graph, checkpointer = sqlite.open()
    graph.invoke(say("I am ann@example.com", "m"), of("ann", name))
    for receipt in (
        *checkpointer.find(kinds="email"),
        checkpointer.purge(where=ANN, text=re.compile(r"\w+@\w+\.com")),
        checkpointer.purge(name, text="ann@example.com"),
    ):
        assert "ann@" not in receipt.to_json()
        assert receipt.remaining


def test_a_purge_of_a_kind_leaves_each_user_findable(sqlite):
    graph, checkpointer = sqlite.open()
    graph.invoke(say("hi"), of("google|ann@example.com", "1"))
    assert [checkpointer.purge(all_threads=True, kinds="email").metadata for _ in "12"] == [3, 0]
    assert not sqlite.holds("ann@")
    assert checkpointer.delete_threads(where={"user_id": "google|ann@example.com"}).threads == 1


def test_a_pattern_redacts_a_key_that_is_data(sqlite):
    class State(TypedDict):
        debts: dict

    graph, checkpointer = sqlite.open(chat(lambda _: {}, State))
    graph.invoke({"debts": {"Quill": 5}}, THREAD)
    assert checkpointer.purge("t", text=re.compile("Q[a-z]+")).complete
    assert not sqlite.holds("Quill")


def test_a_first_run_that_has_stored_nothing_yet_is_deleted_too(sqlite):
    def deleting(state):
        assert checkpointer.delete_threads(where=ANN).searched == 1

    graph, checkpointer = sqlite.open(chat(deleting))
    graph.invoke(say(SECRET), of("ann", "t"), durability="exit")
    assert not sqlite.holds()


def test_an_interrupted_purge_is_finished_by_the_next(backend, people):
    def stop(done, total):
        if done == 2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        people.purge(all_threads=True, text=KEYS, progress=stop)
    receipt = backend.open()[1].purge(all_threads=True, text=KEYS)
    assert (receipt.complete, receipt.threads) == (True, 2)
    backend.assert_gone()


def test_a_thread_that_cannot_be_redacted_does_not_stop_the_others(sqlite):
    class State(BaseModel):
        note: Literal[SECRET, ""] = ""
        text: str = ""

    graph, checkpointer = sqlite.open(chat(lambda _: {}, State))
    graph.invoke({"note": SECRET}, of("ann", "1"))
    graph.invoke({"text": SECRET}, of("ann", "2"))
    receipt = checkpointer.purge(where=ANN, text=KEYS)
    assert (receipt.complete, receipt.thread_ids) == (False, ("2",))


async def test_turns_go_on_between_the_threads_of_a_purge(tmp_path):
    async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "chat.db")) as saver:
        graph, done = chat().compile(checkpointer := PurgingCheckpointer(saver)), []
        for name in range(60):
            await graph.ainvoke(say(SECRET, "m"), of("ann", str(name)))
        purge = checkpointer.apurge(where=ANN, text=KEYS, progress=lambda *step: done.append(step))
        purging = asyncio.ensure_future(purge)
        await graph.ainvoke(say("hi"), THREAD)
        assert 0 < len(done) < 60
        assert (await purging).threads == 60


@pytest.mark.parametrize("starts_again", [False, True])
def test_a_run_in_flight_does_not_bring_a_deleted_thread_back(backend, starts_again):
    arrived, deleted = threading.Event(), threading.Event()

    def slow(state):
        if state["messages"][-1].id == "slow":
            arrived.set()
            assert deleted.wait(20)
        return reply(state)

    graph, _ = backend.open(chat(slow))
    graph.invoke(say(SECRET, "m"), of("ann", "t"))
    turn = (say("slow"), of("ann", "t"))
    (
        running := threading.Thread(target=graph.invoke, args=turn, kwargs={"durability": "sync"})
    ).start()
    assert arrived.wait(20)
    assert backend.open()[1].delete_threads(where=ANN).complete
    if starts_again:
        graph.invoke(say("new"), THREAD)
    deleted.set()
    running.join()
    backend.assert_gone()
    assert (
        ids(graph.get_state(THREAD).values.get("messages", [])) == ["new", "re:new"] * starts_again
    )


@pytest.mark.parametrize("how", ["delete", "purge", "expire"])
def test_a_persons_cache_entries_go_too(sqlite, tmp_path, how):
    cache, checkpointer = ResponseCache(tmp_path / "cache.db"), sqlite.open()[1]
    graph = build_agent(scripted(), max_input_tokens=900, cache=cache, checkpointer=checkpointer)
    for person in ("ann", "bob"):
        graph.invoke(say(f"{person} has {SECRET}", "m"), of(person, person))
    receipt = {
        "delete": lambda: checkpointer.delete_threads(where=ANN),
        "purge": lambda: checkpointer.purge(where=ANN, text=KEYS),
        "expire": lambda: checkpointer.expire_messages(timedelta(0), where=ANN),
    }[how]()
    assert receipt.cache_entries == 1
    assert [entry.question[:3] for entry in cache.entries()] == ["bob"]


@pytest.fixture
def frozen(monkeypatch):
    """Call it to make now the moment before which messages count as old."""

    def freeze():
        then = datetime.now(UTC)
        monkeypatch.setattr("lg_context.checkpoint.saver.cutoff_for", lambda _: then)

    return freeze


@pytest.mark.parametrize("options", [{}, {"keep_last": 1}, {"stock_format": True}, None])
def test_old_messages_expire_from_a_thread_that_is_in_use(backend, options, frozen):
    graph, checkpointer = backend.open(**options or {})
    writer = backend.stock() if options is None else graph
    writer.invoke({"messages": SECRET}, THREAD)
    writer.invoke({"messages": [user("Look."), *(called := step("found"))[:1]]}, THREAD)
    frozen()
    writer.invoke({"messages": [called[1], user("new", id="new")]}, THREAD)
    assert checkpointer.expire_messages(timedelta(1), dry_run=True).messages
    assert backend.holds()

    receipt = checkpointer.expire_messages(timedelta(1))

    assert (receipt.complete, receipt.threads) == (True, 1)
    backend.assert_gone()
    assert ids(writer.get_state(THREAD).values["messages"]) == ["new", "re:new"]
    assert not checkpointer.expire_messages(timedelta(1)).changes


def test_an_age_outlives_the_checkpoints_that_showed_it(sqlite, frozen):
    graph, checkpointer = sqlite.open()
    graph.invoke(say(SECRET, "old"), THREAD)
    frozen()
    graph.invoke(say("new"), THREAD)
    assert checkpointer.prune(["t"]).checkpoints == 5
    checkpointer.expire_messages(timedelta(1))
    assert ids(graph.get_state(THREAD).values["messages"]) == ["new", "re:new"]


def test_a_young_message_with_no_id_stays_though_an_old_one_said_the_same(sqlite, frozen):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    graph, checkpointer = sqlite.open(chat(lambda _: {}, State))
    graph.invoke({"messages": [{"role": "user", "content": t} for t in (SECRET, "yes")]}, THREAD)
    frozen()
    graph.invoke({"messages": [{"role": "user", "content": "yes"}]}, THREAD)
    checkpointer.expire_messages(timedelta(1))
    assert graph.get_state(THREAD).values["messages"][-1] == {"role": "user", "content": "yes"}
    assert not sqlite.holds()


@pytest.mark.parametrize("keep_last", [None, 2])
@pytest.mark.parametrize("persist", [False, True])
def test_the_words_of_an_expired_message_leave_the_summaries(sqlite, persist, keep_last, frozen):
    summarizer = scripted(lambda prompt: f"Notes. {SECRET * (SECRET in text_of(prompt))}")
    node = Summarize(summarizer, Budget(1200), persist=persist, background=False)
    model, checkpointer = scripted(), PurgingCheckpointer(sqlite.saver(), keep_last=keep_last)
    graph = pipeline(node, model=model, persist=persist, checkpointer=checkpointer)
    send(graph, f"My key is {SECRET}.")
    frozen()
    for _ in range(20):
        send(graph, words(100))
    assert f"Notes. {SECRET}" in text_of(model.prompts[-1])

    assert checkpointer.expire_messages(timedelta(1)).complete

    assert not sqlite.holds()
    send(graph, "On.")
    assert SECRET not in text_of(model.prompts[-1])
    assert_valid(model.prompts[-1])


def test_every_call_that_deletes_gives_a_receipt(backend):
    graph, checkpointer = backend.open()
    for name in "abc":
        graph.invoke(say("hi"), {"configurable": {"thread_id": name}, "metadata": {"run_id": name}})
    receipts = [
        checkpointer.delete_for_runs(["a"]),
        checkpointer.delete_thread("b"),
        checkpointer.prune(["c"]),
        checkpointer.expire(timedelta(0)),
    ]
    assert [(r.complete, r.thread_ids, r.checkpoints) for r in receipts] == [
        (True, (name,), count) for name, count in zip("abcc", (3, 3, 2, 1), strict=True)
    ]
