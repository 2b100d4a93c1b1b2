"""From the checkpointer's removals down to the bytes of the cache's files."""

import random
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver

from lg_context.cache import ResponseCache
from lg_context.cache.digests import digest
from lg_context.cache.entries import Key, Origin
from lg_context.checkpoint import PurgingCheckpointer
from lg_context.provenance import reach
from lg_context.vectors import pack, unit
from tests.cache.support import Bot, Words, file_bytes

SECRET = "k7Qz9xW2mP4vL8rT"
QUESTION = f"Is {SECRET} a good password?"
THREAD = {"configurable": {"thread_id": "t"}}
WAYS = {
    "removal": lambda bot: bot.graph.update_state(THREAD, {"messages": [RemoveMessage("q")]}),
    "purge by id": lambda bot: bot.graph.checkpointer.purge("t", message_ids=["q"]),
    "purge by text": lambda bot: bot.graph.checkpointer.purge("t", text=SECRET),
    "delete_thread": lambda bot: bot.graph.checkpointer.delete_thread("t"),
}


@pytest.fixture
def checkpointer(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.sqlite")) as saver:
        yield PurgingCheckpointer(saver)


def chat(bot):
    """Two entries made from the secret's message, and one from another thread."""
    bot.ask([HumanMessage(QUESTION, id="q")], thread_id="t")
    bot.ask("Why?", thread_id="t")
    bot.ask([HumanMessage("Opening hours?", id="q")], thread_id="other")


def stored_bytes(cache, location):
    if not location.startswith("postgres"):
        return file_bytes(location)
    with cache._store.session() as sql:
        [(table,)] = sql("SELECT tablename FROM pg_tables WHERE tablename ~ '^@vectors'")
        assert sql(f"SELECT count(*) FROM {table}") == sql("SELECT count(*) FROM @entries")
        return b"".join(body for (body,) in sql("SELECT body FROM @bodies"))


def traces(cache, location):
    vectors = [pack(unit(Words().embed_query(text)))[:24] for text in (QUESTION, "Answer 1.")]
    stored = stored_bytes(cache, location)
    return [trace in stored for trace in (SECRET.encode(), *vectors)]


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_erasing_reaches_text_and_vectors(
    open_cache, location, make_bot, checkpointer, way
):
    chat(bot := make_bot(open_cache(Words(), True), checkpointer=checkpointer))
    assert all(traces(bot.cache, location))
    WAYS[way](bot)
    assert [entry.question for entry in bot.cache.entries()] == ["Opening hours?"]
    assert not any(traces(bot.cache, location))


def test_a_purge_from_another_process_reaches_the_cache(
    open_cache, location, checkpointer, tmp_path
):
    chat(bot := Bot(open_cache(Words(), True), checkpointer=checkpointer))
    code = (
        "import sqlite3, sys; from langgraph.checkpoint.sqlite import SqliteSaver\n"
        "from lg_context.checkpoint import PurgingCheckpointer\n"
        "saver = SqliteSaver(sqlite3.connect(sys.argv[1], check_same_thread=False))\n"
        "PurgingCheckpointer(saver).purge('t', message_ids=['q'])"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "threads.sqlite"], check=True)
    assert not any(traces(bot.cache, location))
    assert bot.ask(QUESTION + " Thanks", thread_id="new") is None


def test_the_cache_may_share_the_checkpointer_s_database(open_cache, location):
    with ExitStack() as stack:
        kind = PostgresSaver if location.startswith("postgres") else SqliteSaver
        saver = PurgingCheckpointer(stack.enter_context(kind.from_conn_string(location)))
        chat(bot := Bot(open_cache(Words(), True), checkpointer=saver))
        saver.purge("t", text=SECRET)
        assert not any(traces(bot.cache, location))


def test_erasing_a_reply_spares_the_entries_before_it(open_cache, checkpointer):
    bot = Bot(cache := open_cache(), checkpointer=checkpointer)
    for question in ("One", "Two", "Three"):
        messages = bot.run(question, thread_id="t")
    assert cache.erase("t", message_ids=[messages[3].id], dry_run=True) == 2
    assert cache.erase("t", text="two", dry_run=True) == 2
    assert cache.erase("t", message_ids=[]) == cache.erase("t", message_ids=["unknown"]) == 0
    checkpointer.purge("t", message_ids=[messages[3].id])
    assert [entry.question for entry in cache.entries()] == ["One"]


def test_a_message_put_at_the_head_of_a_thread_is_a_source(open_cache):
    store = open_cache()._store
    for n, ids in enumerate([["a", "b"], ["summary", "b", "c"]]):
        store.insert(Key(digest(n), b"", b""), b"", Origin("t", ids, time.time()), None)
    assert store.erase("t", ["summary"], None, False) == 1


def test_a_purge_during_the_turn_keeps_its_reply_out(open_cache, checkpointer):
    def purge(state):
        checkpointer.purge("t", text=SECRET)
        return {}

    bot = Bot(open_cache(), checkpointer=checkpointer, before=purge)
    bot.graph.invoke({"messages": QUESTION}, THREAD, durability="sync")
    assert bot.cache.entries() == []


def test_a_reply_served_to_another_thread_belongs_to_that_thread(open_cache, checkpointer):
    bot = Bot(open_cache(), checkpointer=checkpointer)
    assert [bot.ask("Hours?", thread_id=thread) for thread in "tu"] == [None, "exact"]
    checkpointer.delete_thread("t")
    state = bot.graph.get_state({"configurable": {"thread_id": "u"}})
    assert (state.values["messages"][-1].text, bot.cache.entries()) == ("Answer 1.", [])


@pytest.mark.parametrize("seed", range(6))
def test_churn_leaves_no_byte_of_evicted_or_erased_entries(tmp_path, seed):
    chance, path, threads = random.Random(seed), tmp_path / "cache.sqlite", {}
    with ResponseCache(path, max_entries=60) as cache:
        for n in range(300):
            marker = chance.randbytes(12)
            body = marker * chance.choice([2, 20, 90, 400, 1500])
            threads.setdefault(thread := str(chance.randrange(25)), []).append(marker)
            origin = Origin(thread, [str(n)], time.time())
            assert cache._store.insert(Key(digest(n), b"", b""), body, origin, None)
            if n % 30 == 29:
                assert marker in file_bytes(path)
                cache.erase(thread)
                stored = file_bytes(path)
                assert not [marker for marker in threads.pop(thread) if marker in stored]


def test_a_reader_that_keeps_the_log_alive_makes_erasure_raise(tmp_path, monkeypatch):
    monkeypatch.setattr("lg_context.storage.sqlite.PATIENCE", 0.1)
    path = tmp_path / "cache.sqlite"
    Bot(cache := ResponseCache(path)).ask(QUESTION, thread_id="t")
    with cache._store.session() as sql:
        sql("PRAGMA busy_timeout = 10")
    with closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM sqlite_master").fetchall()
        with pytest.raises(sqlite3.OperationalError, match="erase again"):
            cache.erase("t")
    cache.erase("t")
    assert SECRET.encode() not in file_bytes(path)


def test_a_cache_that_was_moved_is_not_taken_for_an_empty_one(tmp_path):
    with ResponseCache(path := tmp_path / "cache.sqlite") as cache:
        Bot(cache).ask(QUESTION, thread_id="t")
    path.rename(tmp_path / "moved.sqlite")
    with pytest.raises(FileNotFoundError, match="moved"):
        reach(cache.address)
    assert not path.exists()
