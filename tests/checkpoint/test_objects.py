"""The application's own objects load as from the stock saver, and their messages are erased."""

import dataclasses
import enum
import zlib
from collections import deque
from typing import Any, NamedTuple

import pytest
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import MessagesState
from pydantic import BaseModel, RootModel, computed_field, model_validator

from tests.checkpoint.backends import SECRET, THREAD, chat, reply, say
from tests.checkpoint.commands import answer
from tests.checkpoint.test_saver import Cipher, Pickler


class History(RootModel[list[AnyMessage]]):
    pass


class Chat(BaseModel):
    messages: list[AnyMessage]

    @computed_field
    @property
    def opening(self) -> str:
        return self.messages[0].text


class Ticket(BaseModel):
    chat: Chat
    status: str = "open"

    @model_validator(mode="after")
    def close_if_empty(self):
        self.status = self.status if self.chat.messages else "empty"
        return self


@dataclasses.dataclass
class Request:
    messages: list

    def __post_init__(self):
        assert self.messages

    def __setstate__(self, state):
        vars(self).update(state)
        assert self.messages


class Pair(NamedTuple):
    first: Any
    rest: list


class Agent(enum.Enum):
    A = "a"


class State(MessagesState):
    value: Any


class Compressing:
    inner = JsonPlusSerializer()

    def dumps_typed(self, obj):
        type_, data = self.inner.dumps_typed(obj)
        return type_, zlib.compress(data)

    def loads_typed(self, data):
        return self.inner.loads_typed((data[0], zlib.decompress(data[1])))


HOLDERS = {
    "root model": History,
    "computed field": lambda messages: Chat(messages=messages),
    "validator": lambda messages: Ticket(chat=Chat(messages=messages)),
    "dataclass": Request,
    "dicts": lambda messages: Request([message.model_dump() for message in messages]),
    "deque": deque,
    "named tuple": lambda messages: Pair(messages[0], messages[1:]),
    "enum key": lambda messages: {Agent.A: messages, (1, 2): messages},
}


def check_holder(backend, hold, serde=None):
    messages = [HumanMessage(SECRET, id="secret"), AIMessage("OK.", id="kept")]
    graph, _ = backend.open(chat(reply, State), serde)
    stock = chat(reply, State).compile(InMemorySaver(serde=serde))
    for each in (graph, stock):
        each.invoke({"messages": messages, "value": hold(messages)}, THREAD)
        held = each.get_state(THREAD)
    old, expected = graph.get_state(THREAD).config, repr(held.values["value"])
    assert (
        repr(backend.open(chat(reply, State), serde)[0].get_state(old).values["value"]) == expected
    )
    graph.update_state(THREAD, {"messages": [RemoveMessage("secret")], "value": None})
    after = graph.get_state(old).values["value"]
    assert type(after) is type(held.values["value"])
    assert ("kept" in repr(after), SECRET in repr(after), backend.holds()) == (True, False, False)


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_an_object_never_sees_itself_without_its_messages(backend, hold):
    check_holder(backend, hold)


@pytest.mark.parametrize(
    "serde", [EncryptedSerializer(Cipher()), Compressing(), Pickler()], ids=type
)
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_nor_does_it_under_another_serializer(sqlite, hold, serde):
    check_holder(sqlite, hold, serde)


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("command", ["convert", "export"])
def test_the_commands_leave_an_object_as_it_was(sqlite, hold, command):
    graphs = [sqlite.stock(chat(reply, State)), sqlite.open(chat(reply, State))[0]]
    writer, reader = graphs if command == "convert" else graphs[::-1]
    writer.invoke(say("hi") | {"value": hold([HumanMessage("a", id="a"), AIMessage("b")])}, THREAD)
    before = writer.get_state(THREAD).values
    assert answer(sqlite, command)["threads"] == 1
    assert reader.get_state(THREAD).values == before


def test_an_objects_messages_are_stored_once(sqlite):
    def node(state):
        return reply(state) | {"value": Request(state["messages"])}

    graph, checkpointer = sqlite.open(chat(node, State))
    for text in (SECRET, "two", "three"):
        graph.invoke(say(text, text[:3]), THREAD)
    checkpointer.vacuum()
    assert sqlite.stored().count(SECRET.encode()) == 1
