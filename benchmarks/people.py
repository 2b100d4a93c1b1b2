"""Erasing one person, and a pattern from every thread: time, memory, and kills in the middle.

python -m benchmarks.people scale [--postgres URL] [--threads 1000 10000]
python -m benchmarks.people kills [--trials 50]
"""

import argparse
import hashlib
import json
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import mean

from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

from lg_context import PurgingCheckpointer, ResponseCache, build_agent
from lg_context.scripted import ScriptedModel
from tests.support import scratch_postgres, words

KEYS = re.compile(r"sk-live-\d{8}")
THREADS_A_USER, WITH_A_KEY, ERASED = 10, 10, 10


def graph_on(saver):
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda _: {"messages": [AIMessage(words(60))]})
    return builder.add_edge(START, "model").compile(saver)


def open_saver(kind, stack, postgres):
    if kind == "memory":
        return InMemorySaver()
    if kind == "sqlite":
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "chat.db"
        return SqliteSaver(
            stack.enter_context(closing(sqlite3.connect(path, check_same_thread=False)))
        )
    from langgraph.checkpoint.postgres import PostgresSaver

    url = stack.enter_context(scratch_postgres(postgres))
    return stack.enter_context(PostgresSaver.from_conn_string(url))


def fill(saver, threads):
    """One turn in each thread. One of each user's ten threads has a key."""
    graph, users = graph_on(PurgingCheckpointer(saver)), threads // THREADS_A_USER
    for number in range(threads):
        key = f"sk-live-{number:08}" if number // users % WITH_A_KEY == 0 else ""
        config = {"configurable": {"thread_id": f"t{number}", "user_id": f"u{number % users}"}}
        graph.invoke({"messages": f"{words(40)} {key}"}, config)


def others(checkpointer, threads):
    """A digest of all the history of the users who are not erased."""
    total, users = hashlib.sha256(), threads // THREADS_A_USER
    for number in (n for n in range(threads) if n % users >= ERASED):
        for saved in checkpointer.list({"configurable": {"thread_id": f"t{number}"}}):
            total.update(repr((saved.checkpoint, saved.metadata, saved.pending_writes)).encode())
    return total.hexdigest()


def timed(work, **arguments):
    start = time.perf_counter()
    receipt = work(**arguments)
    assert receipt.complete, receipt
    return time.perf_counter() - start


def scale(options):
    for kind in options.kinds:
        for threads in options.threads:
            with ExitStack() as stack:
                fill(saver := open_saver(kind, stack, options.postgres), threads)
                before = others(PurgingCheckpointer(saver), threads)
                checkpointer = PurgingCheckpointer(saver)
                people = [{"user_id": f"u{n}"} for n in range(ERASED)]
                purge = mean(timed(checkpointer.purge, where=who, text=KEYS) for who in people)
                delete = mean(timed(checkpointer.delete_threads, where=who) for who in people)
                is_equal = others(PurgingCheckpointer(saver), threads) == before
                everyone = timed(checkpointer.purge, all_threads=True, text=KEYS)
                tracemalloc.start()
                timed(checkpointer.purge, all_threads=True, text=re.compile(r"\bmap map map\b"))
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
            print(
                f"{kind}, {threads:,} threads: pattern {everyone:.2f} s, peak {peak / 1e6:.1f} MB; "
                f"one user deleted in {1e3 * delete:.0f} ms (1/{everyone / delete:.0f}), purged in "
                f"{1e3 * purge:.0f} ms (1/{everyone / purge:.0f}); the others equal: {is_equal}",
                flush=True,
            )


def purge_file(options):
    with closing(sqlite3.connect(options.path, check_same_thread=False)) as conn:
        checkpointer = PurgingCheckpointer(SqliteSaver(conn))
        print(flush=True)
        print(checkpointer.purge(all_threads=True, text=KEYS).to_json(), flush=True)
        sys.stdin.read()  # A clean exit would empty the log, and hide a purge that had not.


def kills(options):
    """Kill a purge at a random moment, then check each receipt against the bytes of the files."""

    def holds_a_key():
        return any(KEYS.search(file.read_bytes().decode("latin-1")) for file in live.iterdir())

    def start():
        command = [sys.executable, "-m", "benchmarks.people", "purge-file", str(live / "chat.db")]
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        child.stdout.readline()
        return child

    def stop(child, said=""):
        child.kill()
        said += child.communicate()[0]
        return said.endswith("}\n") and json.loads(said)["complete"]

    with tempfile.TemporaryDirectory() as folder:
        (live := Path(folder) / "live").mkdir()
        with closing(sqlite3.connect(live / "chat.db", check_same_thread=False)) as conn:
            stock, cache = SqliteSaver(conn), ResponseCache(live / "cache.db")
            ours = build_agent(
                ScriptedModel(),
                [],
                None,
                900,
                cache=cache,
                checkpointer=PurgingCheckpointer(SqliteSaver(conn)),
            )
            for number in range(120):
                graph = graph_on(stock) if number % 4 == 0 else ours
                said = {"messages": f"{words(40)} sk-live-{number:08}"}
                graph.invoke(said, {"configurable": {"thread_id": str(number)}})
            cache.close()
        shutil.copytree(live, first := Path(folder) / "first")
        child, began = start(), time.perf_counter()
        assert stop(child, child.stdout.readline())
        seconds, rng = time.perf_counter() - began, random.Random(0)
        counts = dict.fromkeys(
            ("killed in the middle", "false complete", "finished by the next"), 0
        )
        for trial in range(options.trials):
            shutil.rmtree(live)
            shutil.copytree(first, live)
            assert holds_a_key()
            child = start()
            # Every other kill is near the end, where the files are rewritten.
            time.sleep(seconds * rng.uniform(0.8 * (trial % 2), 1.02))
            was_complete = stop(child)
            counts["killed in the middle"] += not was_complete
            counts["false complete"] += was_complete and holds_a_key()
            is_complete = stop(child := start(), child.stdout.readline())
            counts["false complete"] += is_complete and holds_a_key()
            counts["finished by the next"] += is_complete
        print(counts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["scale", "kills", "purge-file"])
    parser.add_argument("path", nargs="?")
    parser.add_argument("--threads", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--kinds", nargs="+")
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--postgres")
    given = parser.parse_args()
    given.kinds = given.kinds or ["memory", "sqlite", *["postgres"] * bool(given.postgres)]
    {"scale": scale, "kills": kills, "purge-file": purge_file}[given.command](given)
