"""The time of a turn that removes messages, beside the stock saver's.

    python -m benchmarks.removal window [--turns 3000] [--database memory|URL] [--async]
    python -m benchmarks.removal large [--megabytes 300]

`window` is a tool agent that keeps its last nine messages. `large` is the first removal in each of
some small threads of a large SQLite file that a stock saver wrote. Models are scripted.
"""

import argparse
import asyncio
import gc
import random
import sqlite3
import tempfile
import time
import uuid
from contextlib import AsyncExitStack, closing
from pathlib import Path
from statistics import mean, quantiles

from langchain.agents import create_agent
from langchain.agents.middleware import before_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks.durability import chat, thread
from benchmarks.storage import open_saver, timed
from lg_context.checkpoint import PurgingCheckpointer
from lg_context.scripted import ScriptedModel

PARTS = 6
SMALL_THREADS = 20


@before_agent
def keep_nine(state, runtime):
    return {"messages": [RemoveMessage(message.id) for message in state["messages"][:-9]]}


def search(query: str) -> str:
    """Search."""
    return f"found {query}"


def script(prompt):
    call = {"name": "search", "args": {"query": prompt[-1].text}, "id": uuid.uuid4().hex}
    return "OK." if prompt[-1].type == "tool" else AIMessage("", tool_calls=[call])


async def window(folder, options):
    async with AsyncExitStack() as stack:
        agents, times = {}, {}
        for name, wrap in {
            "PurgingCheckpointer": PurgingCheckpointer,
            "Stock": lambda s: s,
        }.items():
            saver = await open_saver(stack, options.database, folder / name, options.is_async)
            model, config = ScriptedModel(script=script), thread(uuid.uuid4().hex)
            agent = create_agent(model, [search], middleware=[keep_nine], checkpointer=wrap(saver))
            agents[name], times[name] = (agent, config), []
        for turn in range(options.turns):
            for name, (agent, config) in agents.items():
                given = {"messages": f"question {turn}"}, config
                times[name].append(await timed(agent, "invoke", *given, is_async=options.is_async))
    size = options.turns // PARTS
    for name, each in times.items():
        parts = (f"{mean(each[at : at + size]):.1f}" for at in range(0, size * PARTS, size))
        print(f"{name}: mean ms by sixths", *parts, f"| p99 {quantiles(each, n=100)[-1]:.1f}")


async def large(folder, options):
    with closing(sqlite3.connect(folder / "chat.db", check_same_thread=False)) as conn:
        stock, names = chat(SqliteSaver(conn)), list(map(str, range(3 * SMALL_THREADS)))
        for name in names:
            stock.invoke({"messages": [HumanMessage("Hello", id=name)]}, thread(name))
        while (folder / "chat.db").stat().st_size < options.megabytes * 1e6:
            filler = {"messages": random.randbytes(500_000).hex()}
            stock.invoke(filler, thread(uuid.uuid4().hex))
        conn.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        ours = chat(PurgingCheckpointer(SqliteSaver(conn)))
        ours.checkpointer.setup()
        gc.collect()
        kinds = {
            "An ordinary turn, stock": stock,
            "An ordinary turn": ours,
            "A first removal": ours,
        }
        times = {kind: [] for kind in kinds}
        for name, (kind, graph) in zip(names, [*kinds.items()] * SMALL_THREADS, strict=True):
            given = {"messages": [*[RemoveMessage(name)] * ("removal" in kind), "Next"]}
            times[kind].append(await timed(graph, "invoke", given, thread(name)))
        start = time.perf_counter()
        ours.checkpointer.engine.followup.rewriter.join()
        for kind, each in times.items():
            print(f"{kind}: mean {mean(each):.1f} ms, longest {max(each):.1f} ms")
        print(f"The file was rewritten {time.perf_counter() - start:.1f} s after the last of them")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["window", "large"])
    parser.add_argument("--turns", type=int, default=3000)
    parser.add_argument("--megabytes", type=int, default=300)
    parser.add_argument("--database", default="sqlite", help="sqlite, memory or a Postgres URL")
    parser.add_argument("--async", dest="is_async", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run({"window": window, "large": large}[options.trial](Path(folder), options))


if __name__ == "__main__":
    main()
