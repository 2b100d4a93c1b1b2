"""The stored format: its decoder, its version, and a database that every release must open."""

import gzip
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import ormsgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt

from lg_context.checkpoint import FormatError, PurgingCheckpointer
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.decoder import Decoder
from lg_context.provenance import derive
from tests.checkpoint.backends import THREAD, chat, connect, ids, reply, say, thread
from tests.checkpoint.histories.test_histories import EXAMPLES
from tests.checkpoint.test_removal import Delta, now

seeded = settings(max_examples=EXAMPLES * 40, derandomize=True, deadline=None, database=None)
NUMBERS = st.integers(-1, 24) | st.integers(-(2**63), 2**63 - 1)
JUNK = st.recursive(
    st.none() | st.booleans() | NUMBERS | st.sampled_from([*fmt.FORMS, "x"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.just("id"), inner),
    max_leaves=8,
)
RUNS = st.lists(st.tuples(st.integers(3, 20), st.integers(1, 2)), max_size=2).map(
    lambda r: [*sum(r, ())]
)
REFS = st.tuples(st.integers(3, 20) | st.sampled_from(fmt.FORMS), st.lists(RUNS | JUNK, max_size=2))
RECORD = derive("They said hello.", ["hello", *map(str, range(70))]) | {
    "lg_context_derived": "record"
}


class State(MessagesState):
    lg_context: dict


def answer(state):
    if state["messages"][-1].id != "pay":
        return reply(state)
    call = {"name": "pay", "args": {"sum": interrupt({"ask": "How much?"})}, "id": "c"}
    step = [
        AIMessage("", tool_calls=[call], id="call"),
        ToolMessage("paid", tool_call_id="c", id="paid"),
    ]
    return {"messages": step}


def graphs(conn):
    checkpointer = PurgingCheckpointer(SqliteSaver(conn))
    nested = chat(chat(answer, State).compile(), State).compile(checkpointer)
    return nested, chat(reply, Delta).compile(checkpointer)


def write_sample(path):
    """How the files in stored/ were made. Add one for a new format; never replace one."""
    with closing(connect(path)) as conn:
        nested, delta = graphs(conn)
        nested.invoke(say("hello") | {"lg_context": {"summary": [RECORD]}}, THREAD)
        nested.invoke({"messages": [{"role": "user", "content": "pin 9911", "id": "pin"}]}, THREAD)
        nested.update_state(THREAD, {"messages": [RemoveMessage("re:hello")]})
        nested.checkpointer.purge("t", text="9911")
        nested.invoke(say("pay"), THREAD)
        for text in "abcd":
            delta.invoke(say(text), thread("delta"))
        delta.checkpointer.purge("delta", message_ids=["b"])
        delta.checkpointer.vacuum()


@pytest.mark.parametrize(
    "sample", sorted(Path(__file__).with_name("stored").glob("*.gz")), ids=lambda p: p.name
)
def test_a_database_of_every_released_format_opens_whole(sample, tmp_path):
    (path := tmp_path / "chat.db").write_bytes(gzip.decompress(sample.read_bytes()))
    with closing(connect(path)) as conn:
        nested, delta = graphs(conn)
        assert len(list(nested.checkpointer.list(None))) == 29
        state = nested.get_state(THREAD)
        assert [m.content for m in state.values["messages"]] == [
            "hello",
            "pin [redacted]",
            "OK.",
            "pay",
        ]
        assert state.values["lg_context"] == {"summary": [RECORD]}
        assert state.interrupts[0].value == {"ask": "How much?"}
        assert ids(nested.invoke(Command(resume=5), THREAD)["messages"])[-2:] == ["call", "paid"]
        assert now(delta, thread("delta")) == ["a", "re:a", "re:b", "c", "re:c", "d", "re:d"]
        assert nested.checkpointer.purge("t", message_ids=["hello"]).derived == 1


def test_there_is_a_sample_of_the_current_format():
    assert Path(__file__).with_name("stored").joinpath(f"format-{fmt.VERSION}.db.gz").exists()


@seeded
@given(st.lists(st.integers(1, 40)), st.lists(st.integers(1, 40)))
def test_runs_round_trip(first, second):
    runs = fmt.compress(second, onto=fmt.compress(first))
    assert fmt.expand(runs) == first + second
    assert fmt.starts_with(runs, fmt.compress(first))
    assert fmt.starts_with(fmt.compress(first), runs) == (not second)


@pytest.fixture(scope="module")
def store():
    nested, _ = graphs(sqlite3.connect(":memory:", check_same_thread=False))
    nested.invoke(say("hello") | {"lg_context": {"summary": [RECORD], "pair": [1, [2]]}}, THREAD)
    nested.invoke(say("pay"), THREAD)
    return nested.checkpointer.engine


@seeded
@given(data=st.binary(max_size=30) | (JUNK | REFS).map(ormsgpack.packb))
def test_any_stored_reference_decodes_or_is_refused_as_damaged(store, data):
    gate, head = (
        fmt.ReferenceSerde(JsonPlusSerializer()),
        {"id": "1", "ts": "1", "channel_versions": {}},
    )
    with suppress(FormatError), store.open("t") as opened:
        Decoder(opened).write(gate.loads_typed((fmt.TAG, data)))
    whole = b"\x94" + ormsgpack.packb(head) + b"\x80\x81\xa1x" + data + b"\x00"
    for blob in (data, whole):
        with suppress(FormatError):
            assert isinstance(gate.loads_typed((fmt.CHECKPOINT_TAG, blob)), fmt.Manifest)


@pytest.mark.parametrize(
    "ref", [["list", [[3, 2**40]]], ["list", [[3, 1_900_000]]], ["list", [[3]]], [9999, []]]
)
def test_a_huge_or_dangling_reference_is_refused(store, ref):
    with pytest.raises(FormatError, match="damaged"), store.open("t") as opened:
        Decoder(opened).write(opened.reference_serde.loads_typed((fmt.TAG, ormsgpack.packb(ref))))


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE checkpoints SET type = 'lg-context/3'",
        'UPDATE lg_context_threads SET state = \'{"version": 3, "new": 1}\'',
    ],
)
def test_a_later_format_is_refused(sqlite, change):
    graph, checkpointer = sqlite.open()
    graph.invoke(say("hi"), THREAD)
    checkpointer.saver.conn.execute(change)
    with pytest.raises(FormatError, match="Upgrade lg-context"):
        graph.get_state(THREAD)
