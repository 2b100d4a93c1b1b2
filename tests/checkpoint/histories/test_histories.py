"""Random use of real applications gives the stock saver's history, less exactly what was erased.

One graph runs on our checkpointer, and each of its writes also goes to a stock saver. So the two
have the same checkpoints and tasks, and are compared in every channel, write and namespace.
"""

import asyncio
import copy
import os
import sqlite3
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from lg_context.checkpoint import PurgingCheckpointer
from tests.checkpoint.backends import ALL, THREAD, Backend
from tests.checkpoint.histories.apps import APPS, SCHEMAS, WORDS, Script, Turn, build, marker
from tests.checkpoint.histories.expected import Erased

EXAMPLES = int(os.environ.get("LG_CONTEXT_TEST_EXAMPLES", "2"))
SEED = int(os.environ.get("LG_CONTEXT_TEST_SEED", "0"))
INDEX = st.integers(0, 99)
DURABILITY = st.sampled_from(["async", "sync", "exit"])
DROP = st.tuples(st.sampled_from(["remove", "remove_all", "overwrite"]), INDEX)
PLAN = st.fixed_dictionaries(
    {
        "word": st.sampled_from(WORDS),
        "route": st.sampled_from([None, "wait", "sub", "send"]),
        "compact": st.booleans(),
    }
)


class Tee(PurgingCheckpointer):
    def put(self, config, checkpoint, *rest):
        checkpoint = copy.deepcopy(checkpoint)
        with self.test.lock:
            self.test.stock.put(config, checkpoint, *rest)
            self.test.stored(config, checkpoint["id"])
            return super().put(config, checkpoint, *rest)

    def put_writes(self, config, writes, task_id, task_path=""):
        writes = copy.deepcopy(list(writes))
        with self.test.lock:
            self.test.stock.put_writes(config, writes, task_id, task_path)
            super().put_writes(config, writes, task_id, task_path)

    async def aput(self, *arguments):
        return await asyncio.to_thread(self.put, *arguments)

    async def aput_writes(self, config, writes, task_id, task_path=""):
        await asyncio.to_thread(self.put_writes, config, writes, task_id, task_path)


class Twins(RuleBasedStateMachine):
    def __init__(self, app, backend, options):
        super().__init__()
        self.app, self.options, self.folder = app, options, tempfile.TemporaryDirectory()
        self.backend, self.script = Backend(backend, Path(self.folder.name)), Script()
        self.erased, self.lock, self.errors = Erased(self.script.calls), threading.RLock(), []
        self.conn = sqlite3.connect(":memory:", check_same_thread=False)
        self.stock = SqliteSaver(self.conn)
        self.compile, self.saver = build(app, self.script), self.backend.saver()
        self.restart()
        for word in WORDS[:2]:
            self.talk({"word": word}, "async")

    def teardown(self):
        with self.folder, self.backend.stack:
            self.compare()
            self.restart()
            self.compare()
            self.conn.close()

    def stored(self, config, checkpoint_id):
        """Count the removals that this checkpoint applies."""
        place = (
            config["configurable"].get("__turn"),
            config["configurable"].get("checkpoint_ns", ""),
        )
        for intent in list(self.script.intents):
            if (intent.turn, intent.ns) == place and intent.time < checkpoint_id:
                self.script.intents.remove(intent)
                for id_ in intent.removed:
                    self.erased.gone.setdefault(id_, intent.summary)

    def config(self, base=THREAD, **plan):
        turn = Turn(len(self.script.turns), **plan)
        self.script.turns[turn.number] = turn
        return {"configurable": base["configurable"] | {"__turn": turn.number}}

    def old(self, index, *sources):
        root = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
        found = [s.config for s in self.stock.list(root) if s.metadata.get("source") in sources]
        return found[index % len(found)] if found else THREAD

    def messages(self):
        if self.app == "functional":
            said = self.ours.get_tuple(THREAD).checkpoint["channel_values"].get("__previous__", [])
        else:
            said = self.graph.get_state(THREAD).values["messages"]
        return [message for message in said if not message.id.startswith("erased:")]

    def question(self, plan):
        word = plan["word"]
        return {"messages": [self.script.message(HumanMessage, word)], "priority": word}

    def update(self, config, messages):
        node = "worker" if self.app in SCHEMAS else "__start__"
        self.graph.update_state(config, {"messages": messages}, as_node=node)

    @rule()
    def restart(self):
        checkpointer = Tee(self.saver, **self.options)
        checkpointer.test = self
        self.ours, self.compiled = self.backend.drive(checkpointer), self.compile(checkpointer)
        self.graph = self.backend.drive(self.compiled)

    @rule(plan=PLAN, durability=DURABILITY)
    def talk(self, plan, durability, base=THREAD):
        self.graph.invoke(self.question(plan), self.config(base, **plan), durability=durability)

    @rule(plan=PLAN, durability=DURABILITY, index=INDEX)
    def regenerate(self, plan, durability, index):
        base = self.old(index, "input", "loop")
        self.graph.invoke(None, self.config(base, **plan), durability=durability)

    @rule(plan=PLAN, durability=DURABILITY, index=INDEX)
    def edit_an_earlier_turn(self, plan, durability, index):
        self.talk(plan, durability, self.old(index, "loop"))

    @precondition(lambda self: self.graph.get_state(THREAD).interrupts)
    @rule(plan=PLAN, durability=DURABILITY)
    def approve(self, plan, durability):
        answer = {"decisions": [{"type": "approve"}]} if self.app == "agent" else plan["word"]
        answers = {each.id: answer for each in self.graph.get_state(THREAD).interrupts}
        self.graph.invoke(Command(resume=answers), self.config(**plan), durability=durability)

    @rule(plan=PLAN, durability=DURABILITY, drop=DROP)
    def remove_in_a_node(self, plan, durability, drop):
        self.talk(plan | {"drop": drop}, durability)

    @precondition(lambda self: self.app != "functional")
    @rule(drop=DROP)
    def remove_by_update(self, drop):
        config, said = self.config(), self.graph.get_state(THREAD).values["messages"]
        self.update(config, self.script.removal(said, drop, config["configurable"]["__turn"]))

    @precondition(lambda self: self.app != "functional")
    @rule(index=INDEX, word=st.sampled_from(WORDS))
    def rewrite_a_message(self, index, word):
        asked = [message for message in self.messages() if message.id.startswith("H")]
        if said := [message for message in asked if marker(message.id) not in self.erased.redacted]:
            new = self.script.message(HumanMessage, word, said[index % len(said)].id)
            self.update(self.config(), [new])

    @rule(index=INDEX, by_text=st.booleans())
    def purge(self, index, by_text):
        if not (said := self.messages()):
            return
        first = said[index % len(said)]
        with self.lock:
            if by_text and first.id[0] in "HA" and not getattr(first, "tool_calls", None):
                receipt = self.ours.purge("t", text=marker(first.id))
                self.erased.redacted.add(marker(first.id))
            else:
                receipt = self.ours.purge("t", message_ids=[first.id])
                results = {m.id for m in said if vars(m).get("tool_call_id") == f"call-{first.id}"}
                assert {first.id, *results} <= set(receipt.message_ids)
                self.erased.gone = dict.fromkeys(receipt.message_ids) | self.erased.gone
                assert all(i == first.id or i[0] not in "HAS" for i in receipt.message_ids)
            self.erased.unsealed.update(receipt.reasoning)
        assert receipt.complete

    # LangGraph replays both runs' writes into a DeltaChannel, and stock rows cannot say whose.
    @precondition(lambda self: self.app != "delta" or not self.options)
    @rule(plan=PLAN, other=PLAN, drop=st.none() | DROP, durability=DURABILITY, own=DURABILITY)
    def send_twice(self, plan, other, drop, durability, own):
        def meanwhile():
            try:
                self.talk(other | {"drop": drop}, own)
            except Exception as error:
                self.errors.append(error)

        self.talk(plan | {"meanwhile": meanwhile}, durability)

    def compare(self):
        assert not self.errors
        assert set(self.script.paid) <= set(WORDS)
        ours, stock = list(self.ours.list(THREAD)), list(self.stock.list(THREAD))
        ours, stock = (sorted(side, key=lambda s: s.checkpoint["id"]) for side in (ours, stock))
        for mine, theirs in zip(ours, stock, strict=True):
            assert self.saved(mine, stock=False) == self.saved(theirs, stock=True)
        history = self.compile(self.stock).get_state_history(THREAD)
        for mine, theirs in zip(self.graph.get_state_history(THREAD), history, strict=True):
            assert self.snapshot(mine, stock=False) == self.snapshot(theirs, stock=True)
        stored = self.backend.stored()
        texts = [*map(marker, self.erased.gone), *self.erased.redacted]
        assert [text for text in texts if text.encode() in stored] == []

    def saved(self, saved, stock):
        def view(channel, value, is_write):
            is_update = channel == "__start__" or (is_write and channel[:2] != "__")
            return self.erased.view(value, stock=stock, is_update=is_update)

        values = saved.checkpoint["channel_values"]
        writes = sorted(saved.pending_writes, key=lambda write: write[:2])
        return {
            **saved.checkpoint,
            "channel_values": {name: view(name, value, False) for name, value in values.items()},
            "writes": [(task, name, view(name, value, True)) for task, name, value in writes],
            "place": (saved.config, saved.parent_config, saved.metadata),
        }

    def snapshot(self, snapshot, stock):
        # The Send of an erased call is skipped, as `saved` has checked.
        sends = self.stock.get_tuple(snapshot.config).checkpoint["channel_values"]
        skips = any(self.erased.has_erased_call(s.arg) for s in sends.get("__pregel_tasks", ()))
        tasks = [(t.id, t.name, t.path, t.interrupts, t.error) for t in snapshot.tasks if not skips]
        view = self.erased.view([snapshot.values, tasks, skips or snapshot.next], stock=stock)
        if self.app == "delta":  # A replay puts a summary where the first replaced message was.
            view[0]["messages"].sort(key=lambda m: m["id"] if m["id"][0] == "S" else "")
        return view


def check(app, backend, **options):
    chosen = settings(
        max_examples=EXAMPLES,
        stateful_step_count=12,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(SEED)(lambda: Twins(app, backend, options)), settings=chosen)


@pytest.mark.parametrize("backend", ALL)
@pytest.mark.parametrize("app", APPS)
def test_history_is_the_stock_savers_but_for_what_was_erased(app, backend):
    check(app, backend)


@pytest.mark.parametrize("app", APPS)
def test_so_it_is_in_the_stock_format(app):
    check(app, "sqlite-sync", stock_format=True)
