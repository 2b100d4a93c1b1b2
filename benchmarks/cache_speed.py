"""The cache's time for a lookup and for an insert, apart from embedding, as it fills.

The vectors are synthetic: 384 dimensions, ten questions to a topic, all on one shared shelf.
Sizes and peers take turns, query by query. Times are medians, through the nodes.
"""

import asyncio
import os
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import numpy as np
from langchain_core.embeddings import Embeddings
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.cache.sqlite import SqliteCache
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import CachePolicy

from benchmarks.cache_hits import Bot
from lg_context.cache.digests import digest
from lg_context.cache.entries import Entry
from lg_context.cache.replies import to_store
from lg_context.cache.store import postgres
from lg_context.flow import run
from lg_context.vectors import pack, unit
from tests.support import scratch_postgres

DIMENSIONS = 384
ANSWER = "Open the app, choose the card, and follow the steps on the screen. " * 4
LETTERS = str.maketrans("0123456789", "bcdfghjklm")


class Given(Embeddings):
    """Answers at once with the vector that it was handed."""

    model = "given"
    vector: list[float]

    def embed_query(self, text):
        return self.vector

    def embed_documents(self, texts):
        return [self.vector] if len(texts) == 1 else noise(len(texts)).tolist()


def noise(count, chance=np.random.default_rng(0)):  # noqa: B008
    return unit(chance.standard_normal((count, DIMENSIONS), dtype=np.float32))


def question(topic, ending):
    return f"what about the topic{topic} {ending}".translate(LETTERS)


def fill(bot, embeddings, topics, vectors):
    """Write the rows in bulk, and on Postgres build the graph once: both only to save time."""
    embeddings.vector = vectors[0].tolist()
    bot.ask("first", ANSWER)
    store, prompt = bot.cache._store, [HumanMessage("first")]
    key = run(bot.lookup.key(bot.cache.user({}, {}), {}, prompt, {}))
    place = run(bot.cache._semantic.place(key, "first"))
    table, now, reply = postgres._table(place), time.time(), to_store(AIMessage(ANSWER))
    on_postgres = isinstance(store, postgres.PostgresStore)
    with store.session(exclusive=True) as sql:
        if on_postgres:
            sql(f"DROP INDEX {table}_hnsw")
        for n, vector in enumerate(vectors):
            body = Entry.pack(question(n // 10, n), reply, pack(vector) + pack(topics[n // 10]))
            [(entry,)] = sql(
                "INSERT INTO @entries (key, body, owner, space, shelf, created, worth) "
                "VALUES (?,?,?,?,?,?,?) RETURNING id",
                *(digest(n), store._keep(sql, body), key.user, *place[:2], now, now),
            )
            store._index(sql, entry, place._replace(vector=pack(vector)))
        sql("UPDATE @meta SET value = value + ? WHERE name = 'entries'", len(vectors))
        if on_postgres:
            sql("SET LOCAL maintenance_work_mem = '1GB'")
            sql("SET LOCAL max_parallel_workers = 0")
            sql(postgres._HNSW.format(table=table))
            sql("ANALYZE")


@contextmanager
def database(server):
    if server is None:
        with tempfile.TemporaryDirectory() as folder:
            yield str(Path(folder, "cache.sqlite"))
    else:
        with scratch_postgres(server) as url:
            yield url


def gptcache(folder, vectors):
    """GPTCache's storage on SQLite and FAISS. Its own adapters and evaluation are left out."""
    from gptcache.manager import manager_factory

    options = {"dimension": DIMENSIONS, "top_k": 1}
    manager = manager_factory(
        "sqlite,faiss", folder, vector_params=options, eviction_params={"max_size": 10**6}
    )
    count = len(vectors)
    manager.import_data(["question"] * count, [ANSWER] * count, list(vectors), [None] * count)
    return manager


class Clock:
    now = time.perf_counter

    def __init__(self):
        self.times = defaultdict(lambda: defaultdict(list))

    @contextmanager
    def __call__(self, row, column):
        start = Clock.now()
        yield
        self.times[row][column].append(1000 * (Clock.now() - start))

    def show(self):
        for row, columns in self.times.items():
            medians = {column: statistics.median(times) for column, times in columns.items()}
            first, *_, last = medians.values()
            cells = "".join(f"{column:>11}:{ms:8.2f} ms" for column, ms in medians.items())
            print(f"  {row:22}{cells}   {last / first:.1f}x", flush=True)


def by_size(server, sizes, peer):
    clock, embeddings, cases, found = Clock(), Given(), {}, defaultdict(int)
    with ExitStack() as stack:
        for size in sizes:
            topics = noise(size // 10)
            vectors = unit(topics.repeat(10, axis=0) + 0.5 * noise(size))
            bot = Bot(embeddings, stack.enter_context(database(server)), max_entries=10**6)
            stack.enter_context(bot.cache)
            fill(bot, embeddings, topics, vectors)
            other = peer and gptcache(stack.enter_context(tempfile.TemporaryDirectory()), vectors)
            cases[size] = bot, topics, other
            with clock("first lookup", size):
                bot.lookup.invoke({"messages": [HumanMessage("second")]})
        for turn in range(100):
            for size, (bot, topics, other) in cases.items():
                topic = turn * len(topics) // 100
                near, far = unit(topics[topic] + 0.5 * noise(1)[0]), noise(1)[0]
                embeddings.vector = near.tolist()
                with clock("semantic hit", size):
                    hit = bot.lookup.invoke({"messages": [HumanMessage(question(topic, ""))]})
                found[size] += bool(hit)
                embeddings.vector, new = far.tolist(), [HumanMessage(f"new {turn}")]
                with clock("miss", size):
                    bot.lookup.invoke({"messages": new})
                with clock("insert", size):
                    bot.store.invoke({"messages": [*new, AIMessage(ANSWER)]})
                with clock("exact hit", size):
                    assert bot.lookup.invoke({"messages": new})
                if other:
                    with clock("GPTCache lookup", size):
                        assert other.get_scalar_data(other.search(near)[0])
                    with clock("GPTCache insert", size):
                        other.save("new", ANSWER, far)
    clock.show()
    print(f"  Reworded questions that hit, of 100: {dict(found)}")


def by_thread(folder):
    """A whole graph run that hits, beside LangGraph's node cache, which needs equal ids."""

    def model(state):
        return {"messages": [AIMessage(ANSWER)]}

    bot, clock = Bot(None, Path(folder, "ours.sqlite")), Clock()
    ours = StateGraph(MessagesState).add_node("lookup", bot.lookup).add_edge(START, "lookup")
    ours.add_sequence([("model", model), ("store", bot.store)])
    ours.add_conditional_edges("lookup", bot.lookup.hit, {True: END, False: "model"})
    theirs = StateGraph(MessagesState).add_node(model, cache_policy=CachePolicy())
    cache = SqliteCache(path=str(Path(folder, "theirs.sqlite")))
    graphs = {
        "ours": ours.compile(),
        "LangGraph": theirs.add_edge(START, "model").compile(cache=cache),
    }
    with asyncio.Runner() as runner:
        for size in (1, 401, 10_001):
            kinds = (HumanMessage, AIMessage)
            state = {"messages": [kinds[n % 2](f"{n} {ANSWER}", id=str(n)) for n in range(size)]}
            config = {"configurable": {"thread_id": size}}
            for _ in range(41 if size < 1000 else 9):
                for name, graph in graphs.items():
                    with clock(f"{size} messages, sync", name):
                        graph.invoke(state, config)
                    with clock(f"{size} messages, async", name):
                        runner.run(graph.ainvoke(state, config))
    clock.show()


@click.command(help=__doc__)
@click.option("--postgres", "on_postgres", is_flag=True, help="On $LG_CONTEXT_TEST_POSTGRES.")
@click.option("--size", "sizes", multiple=True, type=int, default=[1000, 10_000, 100_000])
@click.option("--peer", is_flag=True, help="Needs gptcache, faiss-cpu and sqlalchemy.")
@click.option("--cpu", is_flag=True, help="Count this process's CPU time, on a busy machine.")
def main(on_postgres, sizes, peer, cpu):
    Clock.now = time.process_time if cpu else time.perf_counter
    print("By number of entries")
    by_size(os.environ["LG_CONTEXT_TEST_POSTGRES"] if on_postgres else None, sizes, peer)
    if not on_postgres:
        print("An exact hit, by length of thread")
        with tempfile.TemporaryDirectory() as folder:
            by_thread(folder)


if __name__ == "__main__":
    main()
