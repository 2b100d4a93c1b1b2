"""Size, turn time and erasure time, beside the stock saver and DeltaChannel.

    python -m benchmarks.storage                  # SQLite, 500 turns
    python -m benchmarks.storage --turns 5000     # the stock saver is left out above 1,000
    python -m benchmarks.storage --async --database memory    # or a Postgres URL
    python -m benchmarks.storage --threads 10000  # erasure and turns in a large database

A turn is a 1 KB question and a 1 KB scripted reply. The contestants take their turns in rotation.
"""

import argparse
import asyncio
import os
import random
import sqlite3
import statistics
import tempfile
import time
import uuid
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer

from lg_context.checkpoint import PurgingCheckpointer

OURS, DELTA, STOCK = "PurgingCheckpointer", "DeltaChannel", "Stock"


class Delta(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


def text():
    return random.randbytes(512).hex()


def reply(state):
    return {"messages": [AIMessage(text())]}


async def areply(state):
    return reply(state)


async def timed(target, method, *args, is_async=False, **kwargs):
    start = time.perf_counter()
    if is_async:
        await getattr(target, f"a{method}")(*args, **kwargs)
    else:
        getattr(target, method)(*args, **kwargs)
    return (time.perf_counter() - start) * 1000


async def open_saver(stack, database, path, is_async):
    if database == "memory":
        return InMemorySaver()
    if database == "sqlite":
        cls, database = AsyncSqliteSaver if is_async else SqliteSaver, str(path)
    else:
        from langgraph.checkpoint.postgres import PostgresSaver
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

        with PostgresSaver.from_conn_string(database) as saver:
            saver.setup()
        cls = AsyncPostgresSaver if is_async else PostgresSaver
    opening = cls.from_conn_string(database)
    return await stack.enter_async_context(opening) if is_async else stack.enter_context(opening)


class Contestant:
    def __init__(self, name, saver, path, is_async):
        self.name, self.saver, self.path, self.is_async = name, saver, path, is_async
        builder = StateGraph(Delta if name == DELTA else MessagesState)
        builder.add_node("reply", areply if is_async else reply).add_edge(START, "reply")
        self.graph = builder.compile(PurgingCheckpointer(saver) if name == OURS else saver)
        self.thread_id, self.times, self.cpu = uuid.uuid4().hex, [], []

    async def turn(self, id_, thread_id=None):
        config = {"configurable": {"thread_id": thread_id or self.thread_id}}
        question = {"messages": [HumanMessage(text(), id=id_)]}
        start = time.process_time()
        self.times.append(
            await timed(self.graph, "invoke", question, config, is_async=self.is_async)
        )
        self.cpu.append((time.process_time() - start) * 1000)

    async def fill(self, numbers):
        """Give each of these threads one checkpoint of two messages."""
        for number in numbers:
            config = {
                "configurable": {"thread_id": f"{self.thread_id}-{number}", "checkpoint_ns": ""}
            }
            values, versions = (
                {"messages": [HumanMessage(text()), AIMessage(text())]},
                {"messages": "1"},
            )
            checkpoint = empty_checkpoint() | {
                "v": 4,
                "channel_values": values,
                "channel_versions": versions,
            }
            given = config, checkpoint, {"source": "loop", "step": 1}, versions
            await timed(self.graph.checkpointer, "put", *given, is_async=self.is_async)

    async def erasures(self, ids):
        """Median milliseconds for a purge, and for a RemoveMessage through `update_state`."""
        config, ours = {"configurable": {"thread_id": self.thread_id}}, self.graph.checkpointer
        purges, removals = [], []
        for id_ in ids[::2]:
            what = {"message_ids": [id_], "is_async": self.is_async}
            purges.append(await timed(ours, "purge", self.thread_id, **what))
        for id_ in ids[1::2]:
            update = {"messages": [RemoveMessage(id_)]}
            removals.append(
                await timed(self.graph, "update_state", config, update, is_async=self.is_async)
            )
        return statistics.median(purges), statistics.median(removals)

    def megabytes(self):
        if not self.path.exists():
            return None
        conn = sqlite3.connect(self.path)
        conn.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        conn.close()
        return os.path.getsize(self.path) / 1e6


def rewrite_history(path, id_):
    """Erase from a stock file by rewriting its checkpoints. Writes and VACUUM would add to it."""
    with SqliteSaver.from_conn_string(str(path)) as saver:
        start, conn, serde = time.perf_counter(), saver.conn, saver.serde
        for (row,) in conn.execute("SELECT rowid FROM checkpoints").fetchall():
            select = "SELECT type, checkpoint FROM checkpoints WHERE rowid = ?"
            checkpoint = serde.loads_typed(conn.execute(select, [row]).fetchone())
            values = checkpoint["channel_values"]
            values["messages"] = [m for m in values.get("messages", []) if m.id != id_]
            update = "UPDATE checkpoints SET type = ?, checkpoint = ? WHERE rowid = ?"
            conn.execute(update, [*serde.dumps_typed(checkpoint), row])
        conn.commit()
        return (time.perf_counter() - start) * 1000


async def long_thread(contestants, turns, preload):
    for each in contestants if preload else ():
        pairs = [(HumanMessage(text(), id=f"q{n}"), AIMessage(text())) for n in range(preload)]
        config = {"configurable": {"thread_id": each.thread_id}}
        given = {"messages": [message for pair in pairs for message in pair]}
        await timed(each.graph, "invoke", given, config, is_async=each.is_async)
    for turn in range(preload, turns):
        for each in contestants:
            await each.turn(f"q{turn}")
    # A hundred turns cover each phase between two of DeltaChannel's snapshots.
    last = min(100, max(turns // 2, 1))
    print(f"| {turns:,} turns | File, MB | Turns 2-20, ms | Last {last}, ms | CPU, ms |")
    print("|---" * 5 + "|")
    for each in contestants:
        size = f"{megabytes:.1f}" if (megabytes := each.megabytes()) else ""
        early, late = statistics.median(each.times[1:20]), statistics.median(each.times[-last:])
        cpu = statistics.median(each.cpu[-last:])
        print(f"| {each.name} | {size} | {early:.1f} | {late:.1f} | {cpu:.1f} |")
    ours, stock = contestants[0], contestants[-1]
    purge, removal = await ours.erasures([f"q{turn}" for turn in range(min(turns, 20))])
    print(f"\nErasing one message: purge {purge:.1f} ms, update_state {removal:.1f} ms")
    if stock.name == STOCK and stock.path.exists():
        rewrite = rewrite_history(stock.path, "q0")
        print(f"Rewriting stock history: {rewrite:,.0f} ms, {rewrite / purge:,.0f} times the purge")


async def many_threads(contestants, threads):
    """Time a turn on threads that were written long ago, and a purge, as the database grows."""
    ours, made = contestants[0], 0
    print(
        "| Threads | File, MB | Purge, ms |", *(f"{each.name} turn, ms |" for each in contestants)
    )
    print("|---" * (3 + len(contestants)) + "|")
    for size in (threads // 100, threads // 10, threads):
        for each in contestants:
            await each.fill(range(made, size))
        for number in range(made, made + min(50, size - made)):
            for each in contestants:
                await each.turn("second", f"{each.thread_id}-{number}")
        turns = [statistics.median(each.times[-50:]) for each in contestants]
        made, ids = size, [f"{size}-{number}" for number in range(20)]
        for id_ in ids:
            await ours.turn(id_)
        purge, _ = await ours.erasures(ids)
        print(
            f"| {size:,} | {ours.megabytes() or 0:.1f} | {purge:.1f} |",
            *(f"{t:.1f} |" for t in turns),
        )


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=500)
    parser.add_argument("--preload", type=int, default=0, help="turns given as one input")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--database", default="sqlite", help="sqlite, memory or a Postgres URL")
    parser.add_argument("--async", dest="is_async", action="store_true")
    options = parser.parse_args()
    if options.preload and options.turns - options.preload < 160:
        # Until its first snapshot, DeltaChannel would read the big input twice in each turn.
        parser.error("leave at least 160 turns after --preload")
    names = (
        [OURS, STOCK] if options.threads else [OURS, DELTA, STOCK][: 2 + (options.turns <= 1000)]
    )
    async with AsyncExitStack() as stack:
        folder, contestants = stack.enter_context(tempfile.TemporaryDirectory()), []
        for name in names:
            path = Path(folder, f"{name}.db")
            saver = await open_saver(stack, options.database, path, options.is_async)
            contestants.append(Contestant(name, saver, path, options.is_async))
        if options.threads:
            await many_threads(contestants, options.threads)
        else:
            await long_thread(contestants, options.turns, options.preload)


if __name__ == "__main__":
    asyncio.run(main())
