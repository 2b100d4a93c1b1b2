"""With `redact=` on the checkpointer, a match reaches no table."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langchain_core.messages import AIMessage
from langgraph.channels import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel, Field

from lg_context import PurgingCheckpointer, build_agent
from lg_context.checkpoint import UnloadableError
from tests.checkpoint.backends import THREAD, chat, say
from tests.support import chat as turns
from tests.support import scripted, send, text_of, user, words

CARD = "4111111111111111"
formats = pytest.mark.parametrize("stock_format", [False, True])


@dataclass
class Payment:
    number: str


class State(MessagesState):
    payment: Payment
    notes: dict


def everywhere():
    def first(state):
        call = {"name": "pay", "args": {"card": CARD, "digits": int(CARD)}, "id": "c"}
        update = {"messages": [AIMessage(CARD, tool_calls=[call])], "payment": Payment(CARD)}
        return Command(
            update=update | {"notes": {CARD: [CARD, Path("/up", CARD)]}},
            goto=Send("ask", {"card": CARD}),
        )

    def ask(packet):
        raise ValueError(f"Declined: {interrupt(f'Charge {CARD}?')} {CARD}")

    return StateGraph(State).add_node(first).add_node(ask).add_edge(START, "first")


@formats
@pytest.mark.filterwarnings("ignore")
def test_no_input_write_interrupt_error_or_metadata_holds_a_match(backend, stock_format):
    graph, _ = backend.open(everywhere(), redact=["card"], stock_format=stock_format)
    config = {"configurable": {"thread_id": "t", "note": f"card {CARD}"}}
    assert CARD in graph.invoke({"messages": f"Pay with {CARD}."}, config)["messages"][0].text
    with pytest.raises(ValueError, match="Declined"):
        graph.invoke(Command(resume=f"Yes, {CARD}"), config)
    graph.update_state(
        config, {"messages": [("user", CARD), {"role": "user", "content": CARD}]}, "ask"
    )

    backend.assert_gone(CARD)
    state = graph.get_state(THREAD).values
    assert [m.text for m in state["messages"]] == ["Pay with [redacted].", *["[redacted]"] * 3]
    assert state["payment"] == Payment("[redacted]")
    assert state["messages"][1].tool_calls[0]["args"] == {"card": "[redacted]", "digits": 0}


@formats
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("is_delta", [False, True])
def test_a_chat_goes_on_and_can_still_be_erased_from(sqlite, is_delta, durability, stock_format):
    def reducer(held, writes):
        for write in writes:
            held = add_messages(held, write)
        return held

    class Delta(TypedDict):
        messages: Annotated[list, DeltaChannel(reducer, snapshot_frequency=3)]

    builder = chat(state=Delta if is_delta else MessagesState)
    graph, checkpointer = sqlite.open(
        builder, redact=[re.compile(r"PW\d+")], stock_format=stock_format
    )
    for turn in range(4):
        graph.invoke(say(f"Heron{turn} PW{turn}77", f"m{turn}"), THREAD, durability=durability)
        assert not sqlite.holds(f"PW{turn}77")
    checkpointer.purge("t", message_ids=["m1"])
    said = [m.text for m in graph.get_state(THREAD).values["messages"] if m.type == "human"]
    assert list(filter(None, said)) == [f"Heron{turn} [redacted]" for turn in (0, 2, 3)]
    assert not sqlite.holds("Heron1")


@formats
def test_no_summary_or_reasoning_that_saw_a_match_is_stored(sqlite, stock_format):
    def spelled(prompt):
        return "four one one one" if CARD in text_of(prompt) else "nothing"

    model = scripted(
        lambda p: AIMessage([{"type": "thinking", "thinking": spelled(p), "signature": "s"}, "OK."])
    )
    checkpointer = PurgingCheckpointer(sqlite.saver(), redact=["card"], stock_format=stock_format)
    graph = build_agent(model, [], None, 1500, scripted(spelled), checkpointer=checkpointer)
    send(graph, [user(f"{words(30)} {CARD}"), *turns(30), user(f"Is it {CARD}?")])
    assert CARD in text_of(model.prompts[-1])
    assert not sqlite.holds("four one one one")
    state = send(graph, "On.")
    assert "nothing" in state["lg_context"]["summary"]["text"]
    assert state["messages"][-1].content[0]["thinking"] == "nothing"


def test_a_user_who_is_known_by_an_address_can_still_be_erased(backend):
    graph, checkpointer = backend.open(redact=["email"])
    for name in ("ann", "bob"):
        graph.invoke(
            say("hi"), {"configurable": {"thread_id": name, "user_id": f"{name}@example.com"}}
        )
    assert not backend.holds("@example.com")
    assert checkpointer.delete_threads(where={"user_id": "ann@example.com"}).thread_ids == ("ann",)


class Customer(BaseModel):
    card: str = Field(pattern=r"^\d+$")


def test_an_object_that_would_not_load_again_is_an_error(sqlite):
    class Own(TypedDict):
        customer: Customer

    graph, _ = sqlite.open(chat(lambda _: {}, Own), redact=["card"])
    with pytest.raises(UnloadableError, match="Let the field take any string"):
        graph.invoke({"customer": Customer(card=CARD)}, THREAD)
    assert not sqlite.holds(CARD)


@pytest.mark.parametrize("redact", [None, ["card"]])
def test_langchains_masking_leaves_the_raw_text_in_history_unless_we_redact(sqlite, redact):
    checkpointer, model = PurgingCheckpointer(sqlite.saver(), redact=redact), scripted()
    graph = create_agent(
        model, middleware=[PIIMiddleware("credit_card")], checkpointer=checkpointer
    )
    assert (
        send(graph, f"Pay with {CARD}.")["messages"][0].text == "Pay with [REDACTED_CREDIT_CARD]."
    )
    assert sqlite.holds(CARD) is (redact is None)
