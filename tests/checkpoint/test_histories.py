"""Random graph operations give the stock saver's history, less exactly what was removed."""

import hashlib
import os
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import MessagesState
from langgraph.graph.message import REMOVE_ALL_MESSAGES, _messages_delta_reducer
from langgraph.types import Command, Overwrite, Send, interrupt

from lg_context.checkpoint import PurgingCheckpointer
from tests.checkpoint.backends import THREAD, chat, connect, file_bytes, ids

EXAMPLES = int(os.environ.get("LG_CONTEXT_TEST_EXAMPLES", "4"))
DURABILITY = st.sampled_from(["sync", "async", "exit"])
WAYS = st.sampled_from(["remove", "remove_all", "overwrite"])
INDEX = st.integers(0, 99)


class Delta(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer, snapshot_frequency=4)]


def marker(id_):
    return hashlib.sha256(id_.encode()).hexdigest()


def message(cls, id_, prefix=""):
    return cls(prefix + marker(id_) + " filler" * (int(marker(id_)[:2], 16) * 3), id=id_)


def leaving(way, id_, messages):
    rest = [each for each in messages if each.id != id_]
    if way == "remove":
        return {"messages": [RemoveMessage(id_)]}
    everything = [RemoveMessage(REMOVE_ALL_MESSAGES), *rest]
    return {"messages": Overwrite(rest) if way == "overwrite" else everything}


def build(schema):
    def answer(name):
        return lambda state, config: {
            "messages": [message(AIMessage, f"{name}{config['configurable']['__turn']}")]
        }

    def act(state, config):
        way, id_ = config["configurable"].get("__drop") or (None, None)
        return leaving(way, id_, state["messages"]) if way else answer("a")(state, config)

    def route(state, config):
        where = config["configurable"].get("__route")
        return [Send("worker", state)] if where == "send" else [where] if where else []

    builder = chat(act, schema).add_node("worker", answer("w"))
    builder.add_node("sub", chat(answer("s"), MessagesState).compile())
    builder.add_node("wait", lambda state: interrupt(state["messages"][-2:]) and {})
    return builder.add_conditional_edges("node", route, ["worker", "sub", "wait"])


def machine(schema, options):
    class Twins(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder = tempfile.TemporaryDirectory()
            self.path = Path(self.folder.name, "chat.db")
            self.stock = build(schema).compile(InMemorySaver())
            self.conn, self.turn, self.gone = connect(self.path), 0, set()
            self.reopen()

        def teardown(self):
            with self.folder, closing(self.conn):
                self.compare()

        def both(self, action, at=None, **given):
            self.turn += 1
            for graph in (self.stock, self.ours):
                history = list(graph.get_state_history(THREAD)) if at is not None else ()
                base = history[at % len(history)].config if history else THREAD
                extra = {f"__{key}": value for key, value in {"turn": self.turn, **given}.items()}
                action(graph, {"configurable": base["configurable"] | extra})

        def live(self):
            state = self.ours.get_state(THREAD).values.get("messages", [])
            return [id_ for id_ in ids(state) if not id_.startswith("erased:")]

        def idle(self):
            return len(self.live()) > 0 and not self.ours.get_state(THREAD).next

        def question(self):
            return {"messages": [message(HumanMessage, f"q{self.turn}")]}

        @rule()
        def reopen(self):
            self.checkpointer = PurgingCheckpointer(SqliteSaver(self.conn), **options)
            self.ours = build(schema).compile(self.checkpointer)

        @rule(
            durability=DURABILITY,
            route=st.sampled_from([None, "send", "sub", "wait"]),
            at=st.none() | INDEX,
        )
        def talk(self, durability, route, at):
            self.both(
                lambda g, c: g.invoke(self.question(), c, durability=durability), at, route=route
            )

        @precondition(lambda self: self.ours.get_state(THREAD).interrupts)
        @rule(durability=DURABILITY)
        def resume(self, durability):
            self.both(lambda g, c: g.invoke(Command(resume="go"), c, durability=durability))

        @precondition(idle)
        @rule(index=INDEX)
        def edit(self, index):
            id_ = self.live()[index % len(self.live())]
            update = {"messages": [message(HumanMessage, id_, f"edit {self.turn} ")]}
            self.both(lambda graph, config: graph.update_state(config, update, as_node="worker"))

        @precondition(idle)
        @rule(index=INDEX, way=WAYS, by=st.sampled_from(["node", "update"]), durability=DURABILITY)
        def remove(self, index, way, by, durability):
            id_ = self.live()[index % len(self.live())]

            def action(graph, config):
                if by == "node":
                    return graph.invoke(self.question(), config, durability=durability)
                update = leaving(way, id_, graph.get_state(THREAD).values["messages"])
                return graph.update_state(config, update, as_node="worker")

            self.both(action, drop=(way, id_))
            self.gone.add(id_)
            assert marker(id_).encode() not in file_bytes(self.path)

        @precondition(live)
        @rule(index=INDEX)
        def purge(self, index):
            self.gone.add(id_ := self.live()[index % len(self.live())])
            self.checkpointer.purge("t", message_ids=[id_])

        def compare(self):
            def view(graph, hidden):
                return [
                    (
                        snapshot.metadata.get("source"),
                        snapshot.metadata["step"],
                        snapshot.next,
                        [m for m in snapshot.values.get("messages", []) if not hidden(m)],
                    )
                    for snapshot in graph.get_state_history(THREAD)
                ]

            expected = view(self.stock, lambda m: m.id in self.gone)
            for _ in ("as cached", "as stored"):
                assert (
                    view(self.ours, lambda m: m.id.startswith("erased:") and not m.content)
                    == expected
                )
                self.reopen()
            stored = file_bytes(self.path)
            assert [id_ for id_ in self.gone if marker(id_).encode() in stored] == []

    return Twins


@pytest.mark.parametrize("options", [{}, {"stock_format": True}], ids=["ours", "stock format"])
@pytest.mark.parametrize("schema", [MessagesState, Delta])
def test_histories_equal_the_stock_savers_but_for_what_was_removed(schema, options):
    chosen = settings(
        max_examples=EXAMPLES,
        stateful_step_count=25,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine(schema, options), settings=chosen)
