"""The time of a whole turn through each interface, beside LangChain's agent, with instant models.

    python -m benchmarks.speed [turns|grown|cold|waits|shapes|soak|start] [--postgres URL]

The figures are means, and in brackets the 99th percentile. Contestants alternate, each in a
process of its own, so that each pays for collecting its own garbage.
"""

import argparse
import asyncio
import gc
import json
import random
import sqlite3
import statistics
import subprocess
import sys
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, ExitStack, closing
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import AIMessage, HumanMessage, convert_to_openai_messages
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph

from lg_context import (
    Budget,
    CallModel,
    ContextMiddleware,
    ContextState,
    PurgingCheckpointer,
    Summarize,
    Trim,
    build_agent,
)
from lg_context.scripted import ScriptedModel
from tests.support import scratch_postgres

RNG = random.Random(0)
SYLLABLES = [
    "ba",
    "con",
    "de",
    "er",
    "for",
    "ing",
    "lo",
    "man",
    "or",
    "pro",
    "re",
    "st",
    "ti",
    "un",
]
WORDS = ["the", "a", "of", "to", "and", "in", "is", "it", "that", "we"]
WORDS += ["".join(RNG.choices(SYLLABLES, k=RNG.randint(2, 3))) for _ in range(3000)]
ZIPF = [1 / rank for rank in range(1, len(WORDS) + 1)]
SENTENCES = [" ".join(RNG.choices(WORDS, ZIPF, k=12)).capitalize() + "." for _ in range(20_000)]


def text(sentences=5):
    return " ".join(RNG.choices(SENTENCES, k=sentences))


def history(count, sentences=5):
    return [(AIMessage if n % 2 else HumanMessage)(text(sentences)) for n in range(count)]


INSTANT = ScriptedModel(script=lambda _: text())


def langchain(model, limit, saver, tools=(), summarizer=INSTANT):
    summarize = SummarizationMiddleware(summarizer, trigger=("tokens", int(0.75 * limit)))
    return create_agent(model, tools, middleware=[summarize], checkpointer=saver)


def agent(model, limit, saver, tools=(), summarizer=INSTANT):
    checkpointer = PurgingCheckpointer(saver)
    return build_agent(model, tools, None, limit, summarizer, checkpointer=checkpointer)


def middleware(model, limit, saver, tools=(), summarizer=INSTANT):
    managed = [ContextMiddleware(limit, summarizer=summarizer)]
    return create_agent(model, tools, middleware=managed, checkpointer=PurgingCheckpointer(saver))


def nodes(model, limit, saver):
    budget, builder = Budget(limit), StateGraph(ContextState)
    builder.add_sequence([Summarize(INSTANT, budget), Trim(budget), CallModel(model, budget)])
    return builder.add_edge(START, "summarize").compile(checkpointer=PurgingCheckpointer(saver))


ALL, AMPLE = (langchain, agent, middleware, nodes), 2_000_000


async def open_saver(stack, backend, how, server=None):
    if backend == "memory":
        return InMemorySaver()
    if backend == "SQLite":
        path = f"{stack.enter_context(TemporaryDirectory())}/db"
        if how == "async":
            return await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(path))
        connection = sqlite3.connect(path, check_same_thread=False)
        return SqliteSaver(stack.enter_context(closing(connection)))
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

    url = stack.enter_context(scratch_postgres(server))
    saver = stack.enter_context(PostgresSaver.from_conn_string(url))
    saver.setup()
    if how == "async":
        return await stack.enter_async_context(AsyncPostgresSaver.from_conn_string(url))
    return saver


async def turn(graph, how="sync", earlier=(), thread="1"):
    """Milliseconds for one turn."""
    arguments = {"messages": [*earlier, HumanMessage(text(2))]}, {"thread_id": thread}
    start = time.perf_counter()
    if how == "async":
        await graph.ainvoke(*arguments)
    elif how == "streaming":
        list(graph.stream(*arguments, stream_mode="messages"))
    else:
        graph.invoke(*arguments)
    return 1000 * (time.perf_counter() - start)


def row(label, times):
    peer = statistics.mean((times := list(times))[0])
    cells = [
        f"{statistics.mean(each):.1f} ({np.percentile(each, 99):.0f})"
        + (f" **{statistics.mean(each) / peer:.2f}×**" if number else "")
        for number, each in enumerate(times)
    ]
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def apart(work, *arguments, rounds=1):
    """Each contestant's times, from rounds of `work` that they take in alternation."""
    with ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in ALL]
        times = [[] for _ in ALL]
        for _ in range(rounds):
            for pool, make, taken in zip(pools, ALL, times, strict=True):
                taken += pool.submit(finish, work, make, *arguments).result()
        return times


def finish(work, *arguments):
    return asyncio.run(work(*arguments))


async def play(make, count, limit, backend, how, server, loaded=True):
    """Bring a thread to nearly `count` messages, at once or turn by turn, and time its turns."""
    timed = min(100, max(4, count // 10))
    async with AsyncExitStack() as stack:
        graph = make(INSTANT, limit, await open_saver(stack, backend, how, server))
        await turn(graph, how, history(count - timed - 6) if loaded else ())
        for _ in range(2 if loaded else (count - timed) // 2 - 1):
            await turn(graph, how)
        return [await turn(graph, how) for _ in range(timed)]


async def turns(server):
    """With an ample budget nothing is compacted; with a small one LangChain deletes history."""
    print("| Messages, budget, store | LangChain | build_agent | Middleware | Own graph |")
    cases = [(10, AMPLE, "SQLite", "sync")]
    cases += [(n, limit, "SQLite", "sync") for n in (400, 10_000) for limit in (AMPLE, 8000)]
    others = [("SQLite", "async"), ("SQLite", "streaming"), ("memory", "sync")]
    for backend, how in others + [("Postgres", "sync"), ("Postgres", "async")] * bool(server):
        cases += [
            (n, limit, backend, how) for n, limit in ((400, AMPLE), (400, 8000), (10_000, 8000))
        ]
    for count, limit, backend, how in cases:
        rounds = {10: 50, 400: 6, 10_000: 2 if limit < AMPLE else 1}[count]
        times = apart(play, count, limit, backend, how, server, rounds=rounds)
        row(f"{count:,}, {'ample' if limit == AMPLE else '8,000'}, {backend} {how}", times)


async def grown(server):
    """As `turns`, on threads that grew turn by turn, whose replies carry our figures."""
    for count, limit, rounds in ((400, AMPLE, 4), (400, 8000, 4), (4000, 8000, 1)):
        times = apart(play, count, limit, "SQLite", "sync", None, False, rounds=rounds)
        row(f"{count:,} grown, {'ample' if limit == AMPLE else '8,000'}, SQLite sync", times)


async def visit(make, folder, count, threads):
    """Take one turn in each thread of a file. The first thread only warms the process up."""
    path = Path(folder, make.__name__)
    is_new = not path.exists()
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        graph = make(INSTANT, 8000, SqliteSaver(connection))
        earlier = (history(count - 2) if is_new else () for _ in range(threads + 1))
        return [await turn(graph, earlier=some, thread=str(n)) for n, some in enumerate(earlier)][
            1:
        ]


async def cold(server):
    """The first turn of a worker that has not seen the thread."""
    for count, threads in ((400, 40), (10_000, 4)):
        with TemporaryDirectory() as folder:
            apart(visit, folder, count, threads)
            row(f"{count:,}, 8,000, first turn", apart(visit, folder, count, threads))


async def waits(server):
    """The slowest turn of a chat whose model takes 0.1 s, and whose summarizer ten times that."""

    def slow(seconds, sentences):
        return ScriptedModel(script=lambda _: time.sleep(seconds) or text(sentences))

    async def slowest(make, limit, sentences, how):
        async with AsyncExitStack() as stack:
            saver = await open_saver(stack, "SQLite", how)
            graph = make(slow(0.1, sentences), limit, saver, summarizer=slow(1, 10))
            await turn(graph, how, thread="to warm the process up")
            return max([await turn(graph, how) for _ in range(120)])

    print("| Budget, reply, interface | LangChain | build_agent | Middleware |")
    for limit, sentences in ((8000, 8), (32_000, 40)):
        for how in ("sync", "async"):
            peer, *ours = [await slowest(make, limit, sentences, how) for make in ALL[:3]]
            cells = " | ".join(f"{each:.0f} ms **{each / peer:.2f}×**" for each in ours)
            print(f"| {limit:,}, {sentences} sentences, {how} | {peer:,.0f} ms | {cells} |")


async def shapes(server):
    print("| Input | LangChain | build_agent | Middleware |")

    def fetch_once(prompt):
        call = {"name": "tool_0", "args": {}, "id": uuid.uuid4().hex}
        return AIMessage("", tool_calls=[call]) if prompt[-1].type == "human" else "Done."

    def tools(count, result):
        return [
            StructuredTool.from_function(lambda: result(), name=f"tool_{n}", description=text(2))
            for n in range(count)
        ]

    cases = [
        ("A 0.5 MB tool result", tools(1, lambda: text(7_500)), 0, 6),
        ("A 5 MB tool result", tools(1, lambda: text(75_000)), 0, 6),
        ("100 tools", tools(100, text), 0, 12),
        ("1,000 tools", tools(1000, text), 0, 12),
        ("10,000 other threads", tools(1, text), 10_000, 40),
    ]
    for label, offered, threads, repeats in cases:
        async with AsyncExitStack() as stack:
            graphs = []
            for make in (langchain, agent, middleware):
                saver = await open_saver(stack, "SQLite", "sync")
                graphs.append(make(ScriptedModel(script=fetch_once), 16_000, saver, offered))
                saver.conn.execute("PRAGMA synchronous = OFF")
                for number in range(threads):
                    update = {"messages": history(2)}
                    graphs[-1].update_state(
                        {"configurable": {"thread_id": number}}, update, "model"
                    )
                saver.conn.execute("PRAGMA synchronous = FULL")
            times = [[await turn(g, thread=f"t{n}") for g in graphs] for n in range(repeats)]
            row(label, zip(*times[1:], strict=True))


async def soak(server):
    import psutil

    for label, count, each in (("A new thread every 100", 10_000, 100), ("One thread", 5000, 5000)):
        async with AsyncExitStack() as stack:
            saver = await open_saver(stack, "SQLite", "sync")
            graph, times = agent(INSTANT, 8000, saver), []
            for number in range(1, count + 1):
                times.append(await turn(graph, thread=str((number - 1) // each)))
                if number in (100, 1000, 2500, 5000, 7500, 10_000):
                    gc.collect()
                    (pages,) = saver.conn.execute("PRAGMA page_count").fetchone()
                    print(
                        f"{label}, turn {number:,}: {statistics.mean(times[-100:]):.1f} ms, "
                        f"{psutil.Process().memory_info().rss / 1e6:.0f} MB in memory, "
                        f"{pages * 4096 / 1e6:.1f} MB on disk",
                        flush=True,
                    )


async def start(server):
    imports = (
        "import time; t = time.perf_counter; a = t(); from langgraph.graph import StateGraph; "
        "b = t(); {}; print((t() - b) / (b - a))"
    )
    main_job = "Budget, CallModel, ContextState, PurgingCheckpointer, Summarize, Trim"
    for code in ("import lg_context", f"from lg_context import {main_job}"):
        command = [sys.executable, "-c", imports.format(code)]
        share = statistics.median(float(subprocess.check_output(command)) for _ in range(7))
        print(f"{code}: {share:.1%} of LangGraph's import")
    with TemporaryDirectory() as folder:
        for count in (10, 1000, 10_000):
            path = Path(folder, "chat.json")
            path.write_text(json.dumps(convert_to_openai_messages(history(count))))
            began = time.perf_counter()
            subprocess.check_output([Path(sys.executable).with_name("lg-context"), "replay", path])
            print(f"lg-context replay, {count:,} messages: {time.perf_counter() - began:.1f} s")


def main():
    parts = {part.__name__: part for part in (turns, grown, cold, waits, shapes, soak, start)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=parts, default="turns")
    parser.add_argument("--postgres", metavar="URL", help="a server on which to create databases")
    arguments = parser.parse_args()
    asyncio.run(parts[arguments.part](arguments.postgres))


if __name__ == "__main__":
    main()
