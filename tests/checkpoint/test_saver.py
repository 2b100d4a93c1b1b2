"""Wrapping savers, serializers, the cache in this process, and the event loop."""

import asyncio
import copy
import multiprocessing
import os
import pickle
from contextlib import closing
from typing import Annotated, TypedDict

import numpy
import pytest
from blockbuster import blockbuster_ctx
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt

from lg_context.checkpoint import PurgingCheckpointer
from tests.checkpoint.backends import (
    SECRET,
    THREAD,
    chat,
    connect,
    ids,
    postgres_schema,
    reply,
    say,
    thread,
)
from tests.checkpoint.test_migration import Colour
from tests.checkpoint.test_removal import KEPT, REMOVE, Delta, StrictDelta, now, tell


class State(MessagesState):
    data: dict


class Cipher:
    """A test double. Like a real cipher, it never gives the same bytes twice."""

    def encrypt(self, plaintext):
        return "test", os.urandom(8) + plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[:7:-1]


class Pickler:
    def dumps_typed(self, obj):
        return "pickle", pickle.dumps(obj)[::-1]

    def loads_typed(self, data):
        return pickle.loads(data[1][::-1])


class Counting(JsonPlusSerializer):
    messages = 0

    def dumps_typed(self, obj):
        self.messages += repr(obj).count("Message(")
        return super().dumps_typed(obj)


@pytest.mark.parametrize("serde", [EncryptedSerializer(Cipher()), Pickler()], ids=type)
def test_the_savers_serializer_covers_our_table(backend, serde):
    graph, checkpointer = backend.open(chat(reply, State), serde)
    tell(graph)
    graph.update_state(THREAD, {"data": {"note": "another secret"}})
    assert not backend.holds()
    assert not backend.holds("another secret")
    assert backend.holds(SECRET[::-1])
    graph.update_state(THREAD, REMOVE)
    assert checkpointer.purge("t", text="another secret").values >= 1
    assert not backend.holds(SECRET[::-1])
    assert not backend.holds("another secret"[::-1])
    assert now(backend.open(chat(reply, State), serde)[0]) == KEPT


def test_an_allowlist_reaches_our_table():
    strict = PurgingCheckpointer(
        InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    )
    chat(reply, State).compile(strict).invoke(say("hi") | {"data": {"c": Colour.RED}}, THREAD)
    allowing = strict.with_allowlist([(Colour.__module__, "Colour")])
    assert allowing.get(THREAD)["channel_values"]["data"] == {"c": Colour.RED}
    assert strict.get(THREAD)["channel_values"]["data"] == {"c": "red"}


def test_what_we_cannot_erase_from_is_refused(backend):
    class Transcript(TypedDict):
        messages: Annotated[list, TranscriptChannel]

    for options in ({}, {"stock_format": True}):
        graph, _ = backend.open(chat(reply, Transcript), **options)
        with pytest.raises(TypeError, match="TranscriptChannel"):
            graph.invoke(say("hi"), thread(str(options)))


def test_savers_that_store_things_their_own_way_are_refused():
    class Sharded(SqliteSaver):
        def put(self, *args): ...

    for saver in (BaseCheckpointSaver(), Sharded(None), SqliteSaver.from_conn_string(""), None):
        with pytest.raises(TypeError, match="cannot erase from"):
            PurgingCheckpointer(saver)


@pytest.mark.parametrize("options", [{"keep_last": 0}, {"channels": "chat"}, {"cache_bytes": -1}])
def test_a_bad_option_fails_at_construction(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        PurgingCheckpointer(InMemorySaver(), **options)


def test_each_message_is_serialized_and_stored_once(sqlite):
    serde = Counting()
    graph, checkpointer = sqlite.open(chat(chat().compile()), serde)
    tell(graph)
    for turn in range(7):
        graph.invoke(say(str(turn)), THREAD)
    assert serde.messages == 20
    checkpointer.vacuum()
    assert sqlite.stored().count(SECRET.encode()) == 1


def test_a_message_changed_in_place_is_stored_as_a_new_version(backend):
    def node(state):
        first = state["messages"][0]
        first.content += "!"
        first.additional_kwargs.setdefault("seen", []).append(1)
        state["data"]["turns"] += 1
        return reply(state)

    graph, _ = backend.open(chat(node, State))
    graph.update_state(THREAD, {"data": {"turns": 0}}, as_node="node")
    for turn in "abc":
        graph.invoke(say(turn), THREAD, durability="sync")
    for reader in (graph, backend.open(chat(node, State))[0]):
        history = [s.values for s in reader.get_state_history(THREAD) if not s.next][:3]
        assert [values["messages"][0].content for values in history] == ["a!!!", "a!!", "a!"]
        assert [len(v["messages"][0].additional_kwargs["seen"]) for v in history] == [3, 2, 1]
        assert history[0]["data"] == {"turns": 3}


def test_an_old_message_changed_in_place_with_no_write_is_stored_by_the_runs_end(sqlite):
    def edit(state):
        state["messages"][0].content = "edited"

    builder = chat(edit).add_node("idle", lambda state: None).add_edge("node", "idle")
    graph, _ = sqlite.open(builder)
    graph.invoke({"messages": [str(n) for n in range(100)]}, THREAD, durability="sync")
    assert sqlite.open(builder)[0].get_state(THREAD).values["messages"][0].content == "edited"


def test_changing_what_was_read_changes_nothing_stored(sqlite):
    graph, _ = sqlite.open()
    call = {"name": "f", "args": {"a": [1]}, "id": "1"}
    said = graph.invoke(
        {"messages": [AIMessage([{"text": "x"}], tool_calls=[call], id="m")]}, THREAD
    )
    for message in (said["messages"][0], graph.get_state(THREAD).values["messages"][0]):
        message.content[0]["text"] = "changed"
        message.tool_calls[0]["args"]["a"].append(2)
        message.response_metadata["new"] = message.extra = 1
    expected = AIMessage([{"text": "x"}], tool_calls=[call | {"args": {"a": [1]}}], id="m")
    assert graph.get_state(THREAD).values["messages"][0] == expected


def test_odd_messages_read_back_as_from_the_stock_saver_and_are_not_stored_again(backend):
    odd = [
        ToolMessage("a", tool_call_id="1", id="x" * 9000, artifact=(1, float("nan"), SECRET)),
        ToolMessage("b", tool_call_id="2", id="nul\0", artifact=numpy.arange(3)),
        HumanMessage("\ud800 \0", id="é", custom="field"),
    ]
    graph, checkpointer = backend.open(chat(lambda state: {}))
    stock = chat(lambda state: {}).compile(InMemorySaver())
    for each in (graph, stock):
        for given in (odd, [], []):
            each.invoke({"messages": given}, THREAD)
    assert repr(graph.get_state(THREAD).values) == repr(stock.get_state(THREAD).values)
    checkpointer.vacuum()
    assert backend.stored().count(SECRET.encode()) == 1
    graph.update_state(THREAD, {"messages": [RemoveMessage(odd[0].id)]})
    backend.assert_gone()


def test_the_cache_is_bounded_and_eviction_changes_nothing(sqlite):
    graph, checkpointer = sqlite.open(chat(reply, State), cache_bytes=200_000)
    for name in range(30):
        graph.invoke(say("x" * 5000, "m"), thread(name))
    caches = checkpointer.engine.caches
    assert 1 < len(caches.values()) < 10
    assert now(graph, thread(0)) == ["m", "re:m"]
    for turn in range(40):
        graph.update_state(THREAD, {"data": {"big": f"{turn}" * 100_000}}, as_node="node")
    assert sum(cache.weight for cache in caches.values()) < 5_000_000


def test_a_value_nested_too_deeply_is_refused_and_the_thread_goes_on(sqlite):
    graph, _ = sqlite.open(chat(reply, State))
    graph.invoke(say("hi"), THREAD)
    loop = {}
    loop["self"] = loop
    with pytest.raises(ValueError, match="200 levels"):
        graph.update_state(THREAD, {"data": loop})
    assert len(graph.invoke(say("on"), THREAD)["messages"]) == 4


async def answer(state):
    return reply(state)


async def test_nothing_blocks_the_event_loop(backend):
    checkpointer = PurgingCheckpointer(backend.saver())
    graph = chat(answer).compile(checkpointer)

    async def work():
        await graph.ainvoke(say(SECRET, "secret"), THREAD)
        await checkpointer.apurge("t", text=SECRET)
        await graph.aupdate_state(THREAD, REMOVE)
        await checkpointer.adelete_for_runs(["none"])
        return [snapshot async for snapshot in graph.aget_state_history(THREAD)]

    with blockbuster_ctx("lg_context"):
        assert len(await work()) == 4


async def test_a_blocking_call_in_an_async_savers_loop_fails_and_does_not_hang(tmp_path):
    async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        with pytest.raises(asyncio.InvalidStateError, match="apurge"):
            PurgingCheckpointer(saver).purge("t", text=SECRET)


def test_history_can_be_read_while_the_thread_is_written(tmp_path):
    graph = chat().compile(PurgingCheckpointer(SqliteSaver(connect(tmp_path / "db"))))
    tell(graph)
    history = graph.checkpointer.list(THREAD)
    next(history)
    graph.update_state(THREAD, REMOVE)
    assert SECRET not in repr(list(history))


@pytest.mark.parametrize("autocommit", [True, False])
async def test_many_threads_share_a_postgres_pool_and_survive_cancellation(autocommit):
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg_pool import AsyncConnectionPool

    async def talk(name):
        for text in "ab":
            await graph.ainvoke(say(text), thread(name))
        await checkpointer.apurge(name, message_ids=["a"])
        return ids((await graph.aget_state(thread(name))).values["messages"])

    with postgres_schema() as url:
        async with AsyncConnectionPool(url, kwargs={"autocommit": autocommit}, open=False) as pool:
            checkpointer = PurgingCheckpointer(AsyncPostgresSaver(pool))
            graph = chat(answer).compile(checkpointer)
            doomed = [asyncio.create_task(checkpointer.alink(str(n), "x")) for n in range(50, 60)]
            await asyncio.sleep(0)
            for task in doomed:
                task.cancel()
            await asyncio.gather(*doomed, return_exceptions=True)
            assert await asyncio.gather(*map(talk, range(12))) == [["re:a", "b", "re:b"]] * 12


@pytest.mark.parametrize("how", ["pool", "pipeline"])
def test_a_sync_postgres_pool_or_pipeline_works(how):
    from langgraph.checkpoint.postgres import PostgresSaver
    from psycopg_pool import ConnectionPool

    with postgres_schema() as url:
        pooled = how == "pool"
        opening = (
            ConnectionPool(url, open=False)
            if pooled
            else PostgresSaver.from_conn_string(url, pipeline=True)
        )
        with opening as opened:
            graph = chat().compile(PurgingCheckpointer(PostgresSaver(opened) if pooled else opened))
            tell(graph)
            graph.update_state(THREAD, REMOVE)
            assert now(graph) == KEPT


@pytest.mark.parametrize("owner", ["checkpointer", "saver"])
def test_a_serializer_that_is_set_later_is_used(sqlite, owner):
    graph, checkpointer = sqlite.open()
    graph.invoke(say("plain"), thread("earlier"))
    (checkpointer if owner == "checkpointer" else checkpointer.saver).serde = Pickler()
    tell(graph)
    assert (sqlite.holds(), sqlite.holds(SECRET[::-1])) == (False, True)


def test_a_deep_copy_of_a_checkpointer_in_memory_has_threads_of_its_own():
    tell(graph := chat().compile(PurgingCheckpointer(InMemorySaver())))
    twin = chat().compile(copy.deepcopy(graph).checkpointer)
    twin.update_state(THREAD, REMOVE)
    assert (now(twin), len(now(graph))) == (KEPT, 6)


def test_an_old_message_changed_in_place_before_an_interrupt_is_stored(backend):
    def edit(state):
        state["messages"][0].content = "edited"

    builder = (
        chat(edit).add_node("ask", lambda state: interrupt("?") and {}).add_edge("node", "ask")
    )
    graph, _ = backend.open(builder)
    graph.invoke({"messages": [str(n) for n in range(100)]}, THREAD, durability="sync")
    assert graph.invoke(Command(resume=1), THREAD)["messages"][0].content == "edited"


def test_a_worker_notices_that_the_database_went_back_in_time(sqlite):
    (first, _), (second, _) = sqlite.open(), sqlite.open()
    first.invoke(say("kept"), THREAD)
    with closing(connect(sqlite.path)) as live, closing(connect(":memory:")) as backup:
        live.backup(backup)
        first.invoke(say("lost"), THREAD)
        backup.backup(live)
    second.invoke(say("new"), THREAD)
    assert now(first) == ["kept", "re:kept", "new", "re:new"]


def test_workers_that_take_turns_keep_their_caches(sqlite):
    workers = [sqlite.open() for _ in range(2)]
    caches = set()
    for turn in range(6):
        graph, checkpointer = workers[turn % 2]
        graph.invoke(say(str(turn)), THREAD)
        caches.add(checkpointer.engine.caches.get("t").name)
    assert len(caches) == 2


def test_deleting_a_thread_in_memory_frees_it():
    graph = chat().compile(checkpointer := PurgingCheckpointer(InMemorySaver()))
    graph.invoke(say("x" * 2_000_000, "big"), THREAD)
    checkpointer.delete_thread("t")
    assert checkpointer.engine.size() < 200_000


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_checkpointer_that_was_used_before_a_fork_works_in_the_child():
    def turn():
        asyncio.run(graph.ainvoke(say("hi"), THREAD))

    graph = chat(answer).compile(PurgingCheckpointer(InMemorySaver()))
    turn()
    child = multiprocessing.get_context("fork").Process(target=turn, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


class Served(PurgingCheckpointer):
    """As behind LangGraph Server, whose adapter rebuilds a DeltaChannel from `get_tuple`."""

    get_delta_channel_history = BaseCheckpointSaver.get_delta_channel_history
    aget_delta_channel_history = BaseCheckpointSaver.aget_delta_channel_history


@pytest.mark.parametrize("state", [Delta, StrictDelta])
def test_a_delta_channel_behind_the_server_keeps_no_stand_in(backend, state):
    graph = backend.drive(chat(reply, state).compile(Served(backend.saver())))
    tell(graph)
    graph.update_state(THREAD, REMOVE)
    graph.update_state(THREAD, {"messages": [RemoveMessage("re:after")]})
    assert ids(graph.invoke(say("on"), THREAD)["messages"]) == [*KEPT[:-1], "on", "re:on"]
