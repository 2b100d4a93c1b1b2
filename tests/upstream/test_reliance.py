"""Each thing that we rely on and that our dependencies do not document."""

import asyncio
import gc
import sqlite3
import subprocess
import sys
import weakref
from contextlib import closing
from typing import Annotated, TypedDict

import aiosqlite
import ormsgpack
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.chat_models import init_chat_model
from langchain_core.messages import HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde import jsonplus, types
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Overwrite, Send, interrupt
from pydantic import BaseModel, SecretStr

from lg_context import PurgingCheckpointer
from lg_context.upstream import (
    UpstreamError,
    beta,
    channels,
    config,
    graphs,
    middleware,
    models,
    private,
    serializer,
    sqlite_saver,
)
from lg_context.values import parts
from tests.checkpoint.backends import THREAD, chat, say
from tests.support import scripted


class Spy(InMemorySaver):
    def __init__(self):
        super().__init__()
        self.written = []

    def put_writes(self, config, writes, task_id, task_path=""):
        self.written += [(name, task_id, task_path) for name, _ in writes]
        super().put_writes(config, writes, task_id, task_path)

    def channel_names(self):
        return {name for saved in self.list(None) for name in saved.checkpoint["channel_values"]}


def test_a_missing_name_is_an_error_that_says_what_to_do():
    with pytest.raises(UpstreamError, match=r"needs .*jsonplus\._gone.* Upgrade lg-context"):
        private(jsonplus, "_gone")


def test_the_names_of_langgraphs_channels_and_tasks():
    builder = StateGraph(MessagesState).add_node("a", lambda _: {}).add_node("b", lambda _: {})
    builder.add_node("c", lambda _: interrupt("?") and {}).add_edge(["a", "b"], "c")
    builder.add_edge(START, "a").add_conditional_edges(START, lambda state: [Send("b", state)])
    graph = builder.compile(saver := Spy())
    graph.invoke(say("hi"), THREAD)
    graph.invoke(Command(resume="yes"), THREAD)
    graph.update_state(THREAD, say("more"), "c")
    names = saver.channel_names()
    assert {channels.START, channels.TASKS} <= names
    assert all(any(name.startswith(each) for name in names) for each in channels.TRIGGERS)
    assert list(filter(channels.is_state, names)) == ["messages"]
    assert (channels.RESUME, channels.COMMAND_TASK, "") in saver.written
    assert saver.written[0][2] == config.START_PATH
    assert saver.written[-1][2].startswith(config.UPDATE_PATH)
    assert all(saved.metadata.keys() <= channels.BOOKKEEPING for saved in saver.list(None))
    graph.update_state(THREAD, None, channels.FORK)
    assert graph.get_state(THREAD).metadata["source"] == "fork"


def test_a_workflow_saves_its_value_in_one_channel():
    entrypoint(saver := Spy())(lambda given: given).invoke("hi", THREAD)
    assert channels.PREVIOUS in saver.channel_names()


def test_an_overwrite_is_known_in_both_forms():
    assert channels.is_overwrite(parts(Overwrite([])))
    assert chat(lambda _: {"messages": {channels.OVERWRITE: []}}).compile().invoke(say("hi")) == {
        "messages": []
    }


@pytest.mark.parametrize("own_memory", [None, True])
def test_a_subgraphs_namespace_tells_whether_it_has_its_own_memory(own_memory):
    chat(chat().compile(own_memory)).compile(saver := Spy()).invoke(say("hi"), THREAD)
    (inner,) = set(saver.storage["t"]) - {""}
    assert channels.has_own_memory(inner) == bool(own_memory)


def test_what_a_nodes_config_holds():
    def node(state, config):
        given.append(config)
        return {}

    given = []
    chat(node).compile(saver := Spy()).invoke(say("hi"), THREAD)
    assert config.checkpointer_of(given[0]) is saver
    assert config.is_from_node(given[0])
    assert config.runtime_of(given[0]).control is not None
    assert config.channels_of(given[0])["messages"].get()[0].text == "hi"
    del given[0]["configurable"][config.CHECKPOINTER]
    with pytest.raises(UpstreamError):
        config.checkpointer_of(given[0])


def test_a_graphs_state_classes_can_be_found_from_its_checkpointer():
    class State(BaseModel):
        messages: list

    graph = chat(state=State).compile(Spy())
    assert list(graphs.state_classes(lambda saver: saver is graph.checkpointer)) == [State]


@pytest.mark.parametrize("how", ["invoke", "ainvoke"])
def test_a_finished_run_is_freed_without_the_garbage_collector(how):
    graph = chat().compile(PurgingCheckpointer(InMemorySaver()))
    gc.disable()
    try:
        result = getattr(graph, how)(say("hi"), THREAD)
        last = weakref.ref((asyncio.run(result) if how == "ainvoke" else result)["messages"][-1])
        del result
        graph.get_state(THREAD)  # A worker thread holds its last task until it has another.
        assert last() is None
    finally:
        gc.enable()


def test_the_serializers_codes_and_hooks():
    names = "CONSTRUCTOR_SINGLE_ARG CONSTRUCTOR_POS_ARGS CONSTRUCTOR_KW_ARGS PYDANTIC_V1"
    names += " PYDANTIC_V2 DELTA_SNAPSHOT TRANSCRIPT_REF"
    ours = "ONE_ARGUMENT ARGUMENTS KEYWORDS PYDANTIC_V1 PYDANTIC_V2 DELTA_SNAPSHOT TRANSCRIPT"
    for theirs, own in zip(names.split(), ours.split(), strict=True):
        assert getattr(jsonplus, f"EXT_{theirs}") == getattr(serializer, own)
    message = HumanMessage("hi")
    packed = ormsgpack.packb(message, serializer.pack, serializer.OPTIONS)
    assert ormsgpack.unpackb(packed, ext_hook=serializer.unpack) == message


def test_a_delta_channel_stores_snapshots_and_lists_itself_in_the_metadata():
    channel = DeltaChannel(lambda held, writes: sum(writes, held), snapshot_frequency=3)
    state = TypedDict("state", {"messages": Annotated[list, channel]})  # noqa: UP013
    graph = chat(state=state).compile(saver := Spy())
    for turn in "abc":
        graph.invoke(say(turn), THREAD)
    values = [saved.checkpoint["channel_values"].get("messages") for saved in saver.list(None)]
    assert beta.is_delta_channel(channel)
    assert any(map(beta.is_snapshot, values))
    assert any("messages" in saved.metadata.get(channels.DELTAS, ()) for saved in saver.list(None))


def test_a_stored_wrapper_that_we_do_not_know_is_refused():
    beta.refuse_unknown(beta.snapshot([]))
    with pytest.raises(UpstreamError, match="_Renamed"):
        beta.refuse_unknown(type("_Renamed", (), {"__module__": types.__name__})())


def test_the_package_works_without_langgraphs_beta_names():
    program = """
import langgraph.channels, langgraph.graph, langgraph.prebuilt, langgraph.checkpoint.sqlite
import langchain.agents
from langgraph.checkpoint import base, memory
from langgraph.checkpoint.serde import jsonplus, types
for module in (langgraph.channels, base, types):
    for name in [name for name in vars(module) if "Delta" in name or "Transcript" in name]:
        delattr(module, name)
from lg_context import *
from lg_context.scripted import ScriptedModel
saver = PurgingCheckpointer(memory.InMemorySaver())
build_agent(ScriptedModel(), [], None, 999, checkpointer=saver).invoke({"messages": "hello"}, {"thread_id": 1})
assert saver.purge(1, text="hello").messages == 1
"""  # noqa: E501
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_sqlite_saver_works_inside_our_transaction():
    with closing(sqlite3.connect(":memory:")) as conn:
        (stock := SqliteSaver(conn)).setup()
        bound = sqlite_saver.BoundSaver(stock)
        bound.serde = stock.serde
        at = {"configurable": {"thread_id": "t", "checkpoint_ns": "", "checkpoint_id": "1"}}
        bound.put_writes(at, [("a", 1)], "task")
        assert conn.in_transaction
        assert bound.where(THREAD, None, None) == ("WHERE thread_id = ?", ["t"])


async def test_aiosqlite_runs_our_work_on_its_thread():
    conn = aiosqlite.connect(":memory:")
    plain = await sqlite_saver.plain_connection(conn)
    try:
        work = sqlite_saver.run_on_its_thread(conn, lambda: plain.execute("SELECT 1").fetchall())
        assert await work == [(1,)]
    finally:
        await conn.close()


def test_the_postgres_saver_works_through_our_cursor():
    from lg_context.storage.postgres import Cursor
    from lg_context.upstream.postgres_saver import BoundSaver

    bound = BoundSaver(cursor := Cursor(lambda statements: []))
    bound.delete_thread("t")
    assert len(cursor.queue) == 3
    assert bound.where(THREAD, None, None) == ("WHERE thread_id = %s ", ["t"])


def test_what_models_say_of_themselves():
    assert models.client_name(scripted()) == "scripted"
    model = init_chat_model("openai:gpt-4o", api_key="none")
    assert models.identifying_params(model)["model_name"] == "gpt-4o"
    assert models.configurable(model, {}, ()) is None
    model = init_chat_model(configurable_fields="any", temperature=0).bind_tools([])
    given = {"configurable": {"model": "b", "thread_id": "t"}}
    defaults, chosen, operations = models.configurable(model, given, ["model"])
    assert (defaults, chosen, operations[0][0]) == (
        {"temperature": 0},
        {"model": "b"},
        "bind_tools",
    )


def test_a_configurable_model_builds_a_client_for_each_set_of_settings():
    model = init_chat_model("openai:gpt-4o", configurable_fields=["api_key"], api_key="none")
    configs = [{"configurable": {"api_key": SecretStr(key)}} for key in "aab"]
    first, again, other = (models.configured(model, each) for each in configs)
    assert first is again
    assert other.openai_api_key.get_secret_value() == "b"


@pytest.mark.parametrize("later", [0, 1, 2])
def test_the_call_of_the_model_can_be_wrapped_inside_later_middleware(later):
    order = []

    def noting(name, handler):
        return lambda request: (order.append(name), handler(request))[1]

    def first(request, handler):
        assert middleware.has_middleware(handler) is bool(later)
        return middleware.around_the_model(handler, lambda model: noting("ours", model))(request)

    others = [lambda request, handler: noting("later", handler)(request)] * later
    listed = [wrap_model_call(each, name=f"m{n}") for n, each in enumerate([first, *others])]
    create_agent(scripted(), middleware=listed).invoke({"messages": "Hi."})
    assert order == ["later"] * later + ["ours"]
