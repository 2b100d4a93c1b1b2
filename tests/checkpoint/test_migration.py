"""Databases written by a stock saver, and the way there and back."""

import dataclasses
import datetime
import enum
import uuid

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from lg_context.checkpoint import PurgingCheckpointer
from tests.checkpoint.backends import SECRET, THREAD, chat, ids, reply, say, thread
from tests.checkpoint.test_removal import KEPT, REMOVE, Delta, StrictDelta, now, tell


def history(graph, config=THREAD):
    return [
        (s.config, s.values, s.next, s.metadata, s.tasks) for s in graph.get_state_history(config)
    ]


def store_of(backend):
    return PurgingCheckpointer(backend.saver()).engine


def run(store, method, *args):
    return store.database.call(lambda: getattr(store, method)(*args))


@pytest.mark.parametrize(
    "builder", [chat(chat().compile()), chat(reply, Delta)], ids=["sub", "delta"]
)
def test_a_stock_database_opens_whole_and_removals_reach_its_old_checkpoints(backend, builder):
    stock = backend.stock(builder)
    tell(stock)
    tell(stock, thread("untouched"))
    graph, checkpointer = backend.open(builder)
    assert history(graph) == history(stock)
    graph.update_state(THREAD, REMOVE)
    assert now(graph) == KEPT
    assert now(stock, thread("untouched"))[2] == "secret"
    checkpointer.delete_thread("untouched")
    backend.assert_gone()


def test_a_stock_saver_fails_loudly_on_our_format(backend):
    tell(backend.open()[0])
    with pytest.raises(NotImplementedError, match="PurgingCheckpointer"):
        backend.stock().get_state(THREAD)


@pytest.mark.parametrize("state", [MessagesState, StrictDelta])
def test_in_the_stock_format_old_and_new_workers_share_a_thread(backend, state):
    old, (new, _) = (
        backend.stock(chat(reply, state)),
        backend.open(chat(reply, state), stock_format=True),
    )
    tell(old)
    new.invoke(say("new"), THREAD)
    old.invoke(say("old"), THREAD)
    new.update_state(THREAD, REMOVE)
    assert now(old) == [*KEPT, "new", "re:new", "old", "re:old"]
    assert len(history(old)) == 16
    backend.assert_gone()


@pytest.mark.parametrize("what", [{"text": SECRET}, {"message_ids": ["secret"]}])
def test_a_purge_leaves_a_stock_thread_readable_by_the_stock_saver(backend, what):
    stock = backend.stock()
    tell(stock)
    _, checkpointer = backend.open()
    before = history(stock)
    assert checkpointer.purge("t", dry_run=True, **what).messages == 1
    assert history(stock) == before
    assert checkpointer.purge("t", **what).messages == 1
    assert len(history(stock)) == len(before)
    backend.assert_gone()


def test_conversion_erases_earlier_removals_only_when_asked(backend):
    stock = backend.stock()
    tell(stock)
    stock.update_state(THREAD, {"messages": [RemoveMessage("secret"), RemoveMessage("before")]})
    stock.invoke(say("before"), THREAD)
    before, store = history(stock), store_of(backend)
    assert run(store, "convert", "t", True, True) == (13, 1)
    assert run(store, "convert", "t", False, False) == (13, 0)
    graph, checkpointer = backend.open()
    assert history(graph) == before
    assert run(store, "convert", "t", True, False) == (0, 1)
    checkpointer.vacuum()
    assert now(graph)[-2:] == ["re:after", "before"]
    backend.assert_gone()


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass(frozen=True)
class Ticket:
    id: uuid.UUID
    opened: datetime.datetime
    colour: Colour
    tags: frozenset


class Case(BaseModel):
    ticket: Ticket
    messages: list[HumanMessage]
    note: str


class Signed(AIMessage):
    signature: str


class Rich(MessagesState):
    case: Case
    ticket: Ticket
    count: int


def test_rewriting_keeps_the_applications_own_classes_and_interrupts(backend):
    ticket = Ticket(uuid.uuid4(), datetime.datetime.now(datetime.UTC), Colour.RED, frozenset("a"))

    def node(state):
        interrupt(ticket)
        case = Case(ticket=ticket, messages=state["messages"][:1], note=SECRET)
        return {
            "messages": [
                Signed("hi", signature="me", id="s", response_metadata={"at": ticket.opened})
            ],
            "case": case,
            "ticket": ticket,
            "count": 1,
        }

    builder = chat(node, Rich)
    stock = backend.stock(builder)
    stock.invoke(say("one"), THREAD)
    stock.invoke(Command(resume=1), THREAD)
    stock.invoke(say("two"), THREAD)
    before, store = history(stock), store_of(backend)
    run(store, "convert", "t", False, False)
    graph, checkpointer = backend.open(builder)
    assert history(graph) == before
    assert run(store, "export", "t", False) == len(before)
    assert history(stock) == before
    checkpointer.purge("t", text=SECRET)
    values = graph.get_state(THREAD).values
    assert values["case"] == before[0][1]["case"].model_copy(update={"note": "[redacted]"})
    assert type(values["messages"][1]) is Signed
    assert ids(graph.invoke(Command(resume=1), THREAD)["messages"]) == ["one", "s", "two"]


def test_a_failed_conversion_leaves_the_thread_as_it_was(backend, monkeypatch):
    stock = backend.stock()
    tell(stock)
    before = history(stock)
    monkeypatch.setattr(
        "lg_context.checkpoint.history.migration.note_residue", lambda thread: 1 / 0
    )
    with pytest.raises(ZeroDivisionError):
        run(store_of(backend), "convert", "t", False, False)
    assert history(stock) == before
