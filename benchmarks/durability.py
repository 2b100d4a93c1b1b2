"""Kills, concurrent processes and leftovers in the files. Exits with 1 on any fault.

python -m benchmarks.durability [--postgres URL]

Replies are scripted. The Postgres URL must name a database that may be written to.
"""

import argparse
import asyncio
import hashlib
import multiprocessing
import os
import random
import sqlite3
import sys
import tempfile
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages

from lg_context.checkpoint import PurgingCheckpointer

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["lg_context.checkpoint", "langgraph.checkpoint.postgres"])


def marker(id_):
    """Incompressible, and found nowhere else."""
    return hashlib.sha256(id_.encode()).hexdigest()[:32]


def message(id_, cls=HumanMessage):
    size = random.Random(id_).choice([0, 20, 200, 900, 3000, 9000])
    return cls(f"{marker(id_)} {'x' * size} {marker(id_)}", id=id_)


def reply(state):
    return {"messages": [message(f"re:{state['messages'][-1].id}", AIMessage)]}


def chat(checkpointer):
    graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
    return graph.compile(checkpointer)


def thread(name):
    return {"configurable": {"thread_id": name}}


@contextmanager
def opened(target, *pragmas):
    if "://" in target:
        from langgraph.checkpoint.postgres import PostgresSaver

        with PostgresSaver.from_conn_string(target) as saver:
            yield chat(PurgingCheckpointer(saver))
        return
    with closing(sqlite3.connect(target, check_same_thread=False)) as conn:
        for pragma in ("secure_delete = OFF", *pragmas):
            conn.execute(f"PRAGMA {pragma}")
        yield chat(PurgingCheckpointer(SqliteSaver(conn)))


def file_bytes(target):
    if "://" in target:
        return b""
    return b"".join(path.read_bytes() for path in Path(target).parent.glob(f"{Path(target).name}*"))


def said(graph, name):
    return graph.get_state(thread(name)).values.get("messages", [])


def erase(graph, name, id_, how):
    if how == "remove":
        graph.update_state(thread(name), {"messages": [RemoveMessage(id_)]}, as_node="reply")
    else:
        what = {"message_ids": [id_]} if how == "id" else {"text": marker(id_)}
        graph.checkpointer.purge(name, **what)


def churn(graph, name, rng, steps, tell):
    """Talk and erase at random, telling of each erasure before and after, and of each turn."""
    live = []
    for step in range(steps):
        if live and rng.random() < 0.35:
            id_ = live.pop(rng.randrange(len(live)))
            tell("erasing", id_)
            erase(graph, name, id_, rng.choice(["remove", "id", "text"]))
            tell("erased", id_)
        else:
            id_ = f"{name}-{step}"
            durability = rng.choice(["sync", "async", "exit"])
            graph.invoke({"messages": [message(id_)]}, thread(name), durability=durability)
            for each in (id_, f"re:{id_}"):
                tell("said", each)
                live.append(each)


def audit(graph, target, name, events):
    """The faults in a thread, given the last that was acknowledged of each message."""
    latest = " ".join(m.content for m in said(graph, name))
    history = " ".join(
        {
            m.content
            for s in graph.get_state_history(thread(name))
            for m in s.values.get("messages", [])
        }
    )
    stored, faults = file_bytes(target), []
    for id_, event in events.items():
        visible = marker(id_) in latest
        if event == "said" and not visible:
            faults.append(f"lost {id_}")
        elif (event == "erased" or not visible) and (
            marker(id_) in history or marker(id_).encode() in stored
        ):
            faults.append(f"{event}, but still there: {id_}")
    return faults


def victim(target, name, pipe):
    with opened(target) as graph:
        churn(graph, name, random.Random(name), 10**6, lambda *event: pipe.send(event))


def kills(target, rounds):
    """Return the faults, and how many kills came in the middle of an erasure."""
    faults, interrupted, rng = [], 0, random.Random(0)
    for _ in range(rounds):
        name, (ours, theirs) = uuid.uuid4().hex[:8], processes.Pipe(duplex=False)
        child = processes.Process(target=victim, args=(target, name, theirs))
        child.start()
        ours.poll(60)
        time.sleep(rng.uniform(0, 0.2))
        if not child.is_alive():
            faults.append("the writer failed by itself")
        child.kill()
        child.join()
        events = {}
        while ours.poll():
            event, id_ = ours.recv()
            events[id_] = event
        interrupted += "erasing" in events.values()
        with opened(target) as graph:
            faults += audit(graph, target, name, events)
            graph.invoke({"messages": [message(f"{name}-after")]}, thread(name))
    return faults, interrupted


def worker(target, names, index, turns):
    """Write one thread, while purging from a neighbour's, which is being written too."""
    rng, mine, theirs, events = random.Random(index), names[index], names[index - 1], {}
    with opened(target) as graph:
        for turn in range(turns):
            graph.invoke({"messages": [message(f"{mine}-{turn}")]}, thread(mine))
            events |= {(mine, f"{prefix}{mine}-{turn}"): "said" for prefix in ("", "re:")}
            if (there := [m for m in said(graph, theirs) if m.content]) and rng.random() < 0.5:
                erase(graph, theirs, id_ := rng.choice(there).id, rng.choice(["id", "text"]))
                events[theirs, id_] = "erased"
    return events


def together(target, turns):
    """Four processes at once. Return the faults and the number of purges."""
    names = [uuid.uuid4().hex[:8] for _ in range(4)]
    with processes.Pool(4) as pool:
        told = pool.starmap(worker, [(target, names, index, turns) for index in range(4)], 1)
    events = dict(sorted((pair for each in told for pair in each.items()), reverse=True))
    with opened(target) as graph:
        faults = [
            fault
            for name in names
            for fault in audit(
                graph, target, name, {i: e for (n, i), e in events.items() if n == name}
            )
        ]
    return faults, list(events.values()).count("erased")


class Direct:
    """Makes a chat's calls on the checkpointer without a graph, which is much quicker."""

    def __init__(self, checkpointer):
        self.checkpointer = checkpointer

    def update_state(self, config, update, as_node=None):
        saved = self.checkpointer.get_tuple(config)
        before = saved.checkpoint["channel_values"]["messages"] if saved else []
        values = {"messages": add_messages(before, update["messages"])}
        if saved:
            self.checkpointer.put_writes(saved.config, list(update.items()), uuid.uuid4().hex)
        checkpoint = empty_checkpoint() | {"channel_values": values}
        self.checkpointer.put(saved.config if saved else config, checkpoint, {}, {})

    def invoke(self, question, config, durability):
        self.update_state(config, {"messages": question["messages"] + reply(question)["messages"]})


def residue(files):
    """Churn two threads in each file. Return the faults and the number of erasures."""
    faults, erasures = [], 0
    for seed in range(files):
        with tempfile.TemporaryDirectory() as folder:
            target, rng, events = os.path.join(folder, "chat.db"), random.Random(seed), []
            with opened(target, "synchronous = OFF") as graph:
                for name in (f"a{seed}", f"b{seed}"):
                    direct = Direct(graph.checkpointer)
                    churn(direct, name, rng, 15, lambda *event, log=events: log.append(event))
                graph.checkpointer.delete_thread(f"a{seed}")
                stored = file_bytes(target)
            for id_, event in {id_: event for event, id_ in events}.items():
                gone = event == "erased" or f"a{seed}-" in id_
                erasures += gone
                if gone == (marker(id_).encode() in stored):
                    faults.append(f"{'residue of' if gone else 'lost'} {id_}")
    return faults, erasures


def async_worker(url, threads):
    from blockbuster import blockbuster_ctx
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg_pool import AsyncConnectionPool

    async def talk(graph, name):
        for turn in range(5):
            await graph.ainvoke({"messages": [message(f"{name}-{turn}")]}, thread(name))
        await graph.checkpointer.apurge(name, message_ids=[f"{name}-0"])
        kept = [m.id for m in (await graph.aget_state(thread(name))).values["messages"]]
        expected = [f"{prefix}{name}-{turn}" for turn in range(5) for prefix in ("", "re:")]
        return [] if kept == expected[1:] else [f"wrong messages in {name}"]

    async def main():
        async with AsyncConnectionPool(url, kwargs={"autocommit": True}, open=False) as pool:
            graph = chat(PurgingCheckpointer(AsyncPostgresSaver(pool)))
            with blockbuster_ctx("lg_context"):
                found = await asyncio.gather(
                    *(talk(graph, uuid.uuid4().hex) for _ in range(threads))
                )
            return [fault for faults in found for fault in faults]

    return asyncio.run(main())


def crowd(url, threads):
    with processes.Pool(2) as pool:
        found = pool.starmap(async_worker, [(url, threads // 2)] * 2, 1)
    return [fault for faults in found for fault in faults], threads


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", metavar="URL")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--files", type=int, default=1000)
    options, failed = parser.parse_args(), False

    def show(label, result, unit):
        nonlocal failed
        failed |= bool(result[0])
        print(f"{label}: {len(result[0])} faults; {result[1]:,} {unit}", *result[0][:5], flush=True)

    with tempfile.TemporaryDirectory() as folder:
        targets = {"SQLite": os.path.join(folder, "chat.db"), "Postgres": options.postgres}
        for name, target in targets.items():
            if target:
                show(f"{name}, 4 processes", together(target, 60), "messages purged")
                show(
                    f"{name}, {options.kills} kills", kills(target, options.kills), "in an erasure"
                )
    if options.postgres:
        show("Postgres, async, 2 processes", crowd(options.postgres, 200), "threads at once")
    show(f"SQLite, {options.files:,} churned files", residue(options.files), "messages erased")
    sys.exit(failed)


if __name__ == "__main__":
    main()
