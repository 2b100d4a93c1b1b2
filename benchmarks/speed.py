"""The time of a whole turn through each interface, beside LangChain's agent, with instant models.

    python -m benchmarks.speed [turns|shapes|why|cold|restart|waits|soak|start] [--postgres URL]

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
from langchain.agents.middleware import PIIMiddleware, SummarizationMiddleware
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.messages import AIMessage, HumanMessage, convert_to_openai_messages
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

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


def langchain(model, limit, saver, tools=(), summarizer=INSTANT, redact=None):
    summarize = SummarizationMiddleware(summarizer, trigger=("tokens", int(0.75 * limit)))
    masks = [PIIMiddleware(kind, apply_to_tool_results=True) for kind in redact or ()]
    return create_agent(model, tools, middleware=[*masks, summarize], checkpointer=saver)


def agent(model, limit, saver, tools=(), summarizer=INSTANT, redact=None):
    saver = PurgingCheckpointer(saver, redact=redact)
    return build_agent(model, tools, None, limit, summarizer, checkpointer=saver, redact=redact)


def middleware(model, limit, saver, tools=(), summarizer=INSTANT, redact=None):
    managed = [ContextMiddleware(limit, summarizer=summarizer, redact=redact)]
    saver = PurgingCheckpointer(saver, redact=redact)
    return create_agent(model, tools, middleware=managed, checkpointer=saver)


def nodes(model, limit, saver):
    budget, builder = Budget(limit), StateGraph(ContextState)
    builder.add_sequence([Summarize(INSTANT, budget), Trim(budget), CallModel(model, budget)])
    return builder.add_edge(START, "summarize").compile(checkpointer=PurgingCheckpointer(saver))


def langchain_on_our_saver(model, limit, saver, tools=()):
    return langchain(model, limit, PurgingCheckpointer(saver), tools)


def agent_on_the_stock_saver(model, limit, saver, tools=()):
    return build_agent(model, tools, None, limit, INSTANT, checkpointer=saver)


def idle_nodes(model, limit, saver):
    """What LangGraph alone takes for a graph like `nodes`, which keeps the whole chat."""
    builder = StateGraph(MessagesState).add_sequence(
        [
            ("first", lambda state: {}),
            ("second", lambda state: {}),
            ("model", lambda state: {"messages": [model.invoke(state["messages"][-1:])]}),
        ]
    )
    return builder.add_edge(START, "first").compile(checkpointer=saver)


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


def apart(work, *arguments, rounds=1, makers=ALL):
    """Each contestant's times, from rounds of `work` that they take in alternation."""
    with ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in makers]
        times = [[] for _ in makers]
        for _ in range(rounds):
            for pool, make, taken in zip(pools, makers, times, strict=True):
                taken += pool.submit(finish, work, make, *arguments).result()
        return times


def finish(work, *arguments):
    return asyncio.run(work(*arguments))


async def play(make, count, limit, backend, how, server):
    """Bring a thread to nearly `count` messages, and time its turns."""
    timed = min(100, max(4, count // 10))
    async with AsyncExitStack() as stack:
        graph = make(INSTANT, limit, await open_saver(stack, backend, how, server))
        await turn(graph, how, history(count - timed - 6))
        for _ in range(2):
            await turn(graph, how)
        return [await turn(graph, how) for _ in range(timed)]


async def turns(server):
    """With an ample budget nothing is compacted; with a small one LangChain deletes history."""
    print("| Messages, budget, store | LangChain | build_agent | Middleware | Own graph |")
    cases = [(10, AMPLE, "SQLite", "sync")]
    cases += [(n, limit, "SQLite", "sync") for n in (400, 4000) for limit in (AMPLE, 32_000)]
    others = [("SQLite", "async"), ("SQLite", "streaming"), ("memory", "sync")]
    for backend, how in others + [("Postgres", "sync"), ("Postgres", "async")] * bool(server):
        cases += [
            (n, limit, backend, how) for n, limit in ((400, AMPLE), (400, 32_000), (4000, 32_000))
        ]
    for count, limit, backend, how in cases:
        rounds = {10: 50, 400: 4, 4000: 1}[count]
        times = apart(play, count, limit, backend, how, server, rounds=rounds)
        row(f"{count:,}, {'ample' if limit == AMPLE else f'{limit:,}'}, {backend} {how}", times)


async def visit(make, folder, count, threads):
    """Take one turn in each thread of a file. The first thread only warms the process up."""
    path = Path(folder, make.__name__)
    is_new = not path.exists()
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        graph = make(INSTANT, 32_000, SqliteSaver(connection))
        earlier = (history(count - 2) if is_new else () for _ in range(threads + 1))
        return [await turn(graph, earlier=some, thread=str(n)) for n, some in enumerate(earlier)][
            1:
        ]


async def cold(server):
    """The first turn of a worker that has not seen the thread."""
    for count, threads in ((400, 30), (4000, 5)):
        with TemporaryDirectory() as folder:
            apart(visit, folder, count, threads)
            row(f"{count:,}, 32,000, first turn", apart(visit, folder, count, threads))


class RemoteEmbeddings(DeterministicFakeEmbedding):
    """A test double that takes a tenth of a second for each call, as a hosted model may."""

    model: str = "remote"

    def embed_documents(self, texts):
        time.sleep(0.1)
        return super().embed_documents(texts)


async def restart(server):
    """A turn that recalls, when no vector was saved and after a restart."""
    for count in (600, 2000):
        async with AsyncExitStack() as stack:
            saver = PurgingCheckpointer(await open_saver(stack, "SQLite", "sync"))
            times = []
            for earlier in (history(count), ()):
                embeddings = RemoteEmbeddings(size=384)
                graph = build_agent(INSTANT, [], None, 32_000, None, embeddings, None, saver)
                times.append(await turn(graph, earlier=earlier))
            print(f"{count:,} messages: {times[0]:,.0f} ms at first, {times[1]:,.0f} ms restarted")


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

    print("| Interface | LangChain | build_agent | Middleware |")
    for how in ("sync", "async"):
        peer, *ours = [await slowest(make, 32_000, 40, how) for make in ALL[:3]]
        cells = " | ".join(f"{each:.0f} ms **{each / peer:.2f}×**" for each in ours)
        print(f"| {how} | {peer:,.0f} ms | {cells} |")


def fetch_once(prompt):
    call = {"name": "tool_0", "args": {}, "id": uuid.uuid4().hex}
    return AIMessage("", tool_calls=[call]) if prompt[-1].type == "human" else "Done."


SHAPES = {
    "One tool, a small result": (1, 5, 100, {}),
    "The same, with redaction": (1, 5, 100, {"redact": ["email"]}),
    "A 0.5 MB result": (1, 7500, 20, {}),
    "A 5 MB result": (1, 75_000, 5, {}),
    "100 tools": (100, 5, 50, {}),
    "1,000 tools": (1000, 5, 20, {}),
}
"""The number of tools, the sentences in a result, the turns to time, and the agent's options."""


async def use_a_tool(make, shape, how):
    """Time turns with one tool call, each in a new thread and with a result never seen before."""
    count, sentences, timed, options = SHAPES[shape]
    results = [text(sentences) for _ in range(timed + 3)]
    tools = [
        StructuredTool.from_function(lambda: results.pop(), name=f"tool_{n}", description=text(2))
        for n in range(count)
    ]
    async with AsyncExitStack() as stack:
        saver = await open_saver(stack, "SQLite", how)
        graph = make(ScriptedModel(script=fetch_once), 32_000, saver, tools, **options)
        return [await turn(graph, how, thread=str(n)) for n in range(timed + 3)][3:]


async def shapes(server):
    print("| Input | LangChain | build_agent | Middleware |")
    for shape in SHAPES:
        for how in ("sync", "async", "streaming"):
            row(f"{shape}, {how}", apart(use_a_tool, shape, how, rounds=2, makers=ALL[:3]))


async def why(server):
    """Where our time goes: in the checkpointer, in our nodes, or in LangGraph's own steps."""
    print("| Input | LangChain | On our checkpointer | build_agent on the stock saver | On ours |")
    makers = langchain, langchain_on_our_saver, agent_on_the_stock_saver, agent
    for shape in ("One tool, a small result", "A 0.5 MB result", "100 tools"):
        row(shape, apart(use_a_tool, shape, "sync", rounds=2, makers=makers))
    print("| Messages, budget | LangChain | Three idle nodes on the stock saver | Own graph |")
    for count, rounds in ((10, 50), (400, 4)):
        arguments = count, 32_000, "SQLite", "sync", None
        times = apart(play, *arguments, rounds=rounds, makers=(langchain, idle_nodes, nodes))
        row(f"{count}, 32,000", times)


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
            command_line(f"{count:,} messages", "replay", path)
        for threads in (100, 1000):
            path = Path(folder, f"{threads}.db")
            with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
                graph = agent(INSTANT, 32_000, SqliteSaver(connection))
                for number in range(threads):
                    await turn(graph, earlier=history(20), thread=str(number))
            for name, *rest in (
                ["replay"],
                ["threads"],
                ["find", "--kind", "card"],
                ["expire-messages", "--older-than", "30d"],
                ["purge", "--all-threads", "--kind", "card"],
            ):
                command_line(f"{threads:,} threads", name, path, *rest)


def command_line(size, name, *arguments):
    began = time.perf_counter()
    command = [Path(sys.executable).with_name("lg-context"), name, *arguments]
    status = subprocess.run(command, capture_output=True).returncode
    assert status == (name == "find"), "only find, which finds nothing, exits with 1"
    print(f"lg-context {name}, {size}: {time.perf_counter() - began:.1f} s", flush=True)


def main():
    parts = {
        part.__name__: part for part in (turns, shapes, why, cold, restart, waits, soak, start)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=parts, default="turns")
    parser.add_argument("--postgres", metavar="URL", help="a server on which to create databases")
    arguments = parser.parse_args()
    asyncio.run(parts[arguments.part](arguments.postgres))


if __name__ == "__main__":
    main()
