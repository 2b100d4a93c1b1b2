"""Crashes, other processes, readers, locks and a full disk never yield a false "erased"."""

import sqlite3
from contextlib import closing

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks import durability
from lg_context.checkpoint import IncompleteErasureError, PurgingCheckpointer
from lg_context.checkpoint.erasure import cleanup
from lg_context.checkpoint.erasure.cleanup import Cleanup
from tests.checkpoint.backends import SECRET, THREAD, backend_fixture, chat, connect, say
from tests.checkpoint.test_removal import KEPT, REMOVE, now, tell

files = backend_fixture(["sqlite-sync", "sqlite-async"])
shared = backend_fixture(["sqlite-sync", "postgres-sync"])


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(cleanup, "PATIENCE", 0.02)
    monkeypatch.setattr(cleanup, "PATIENCE_IN_A_RUN", 0.02)


def hold(backend, statement):
    conn = backend.stack.enter_context(closing(connect(backend.path)))
    conn.executescript(f"{statement}; SELECT * FROM checkpoints;")
    return conn


def test_a_purge_raises_for_as_long_as_a_reader_keeps_the_text_in_the_log(files):
    graph, checkpointer = files.open()
    tell(graph)
    reader = hold(files, "BEGIN")
    for _ in range(2):
        with pytest.raises(IncompleteErasureError, match="Close other connections"):
            checkpointer.purge("t", message_ids=["secret"])
    assert files.holds()
    reader.rollback()
    assert checkpointer.purge("t", message_ids=["secret"]).complete
    files.assert_gone()


def test_a_removal_beside_a_reader_warns_and_completes_at_the_next_use(files, caplog):
    graph, _ = files.open()
    tell(graph)
    reader = hold(files, "BEGIN")
    graph.update_state(THREAD, REMOVE)
    assert "may still be in the database's files" in caplog.text
    reader.rollback()
    assert now(graph) == KEPT
    assert not files.holds()


@pytest.mark.parametrize("written_by", ["ours", "stock"])
def test_an_erasure_cut_short_completes_at_the_next_open(files, monkeypatch, written_by):
    graph, checkpointer = files.open()
    tell(graph if written_by == "ours" else files.stock())
    checkpointer.setup()
    with monkeypatch.context() as crash:
        crash.setattr(Cleanup, "files", lambda *args: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            checkpointer.purge("t", text=SECRET)
    assert files.holds()
    files.open()[1].setup()
    assert not files.holds()


@pytest.mark.parametrize("trouble", ["locked", "full"])
def test_a_locked_file_or_a_full_disk_fails_the_purge_and_loses_nothing(sqlite, trouble):
    conn = sqlite.stack.enter_context(closing(connect(sqlite.path, timeout=0.01)))
    graph = chat().compile(PurgingCheckpointer(SqliteSaver(conn)))
    graph.invoke(say(SECRET + " padding" * 9000, "secret"), THREAD)
    writer = hold(sqlite, "BEGIN IMMEDIATE" if trouble == "locked" else "")
    conn.execute("PRAGMA max_page_count = 1")
    with pytest.raises(sqlite3.OperationalError, match=trouble):
        graph.checkpointer.purge("t", text=SECRET)
    assert SECRET in graph.get_state(THREAD).values["messages"][0].content
    writer.rollback()
    conn.execute("PRAGMA max_page_count = 100000")
    assert graph.checkpointer.purge("t", text=SECRET).messages == 1
    sqlite.assert_gone()


def test_erasing_rewrites_neither_the_database_nor_the_threads_checkpoints(sqlite):
    graph, checkpointer = sqlite.open()
    tell(graph)
    statements = []
    checkpointer.saver.conn.set_trace_callback(statements.append)
    checkpointer.purge("t", text=SECRET)
    checkpointer.purge("t", message_ids=["secret"])
    changes = [
        sql for sql in statements if not sql.startswith(("SELECT", "PRAGMA", "BEGIN", "COMMIT"))
    ]
    assert changes
    assert all("lg_context_" in sql for sql in changes)


def test_kills_lose_nothing_and_bring_nothing_back(shared):
    assert durability.kills(shared.url or str(shared.path), 3)[0] == []


def test_four_processes_write_and_purge_at_once(shared):
    faults, purges = durability.together(shared.url or str(shared.path), 8)
    assert faults == []
    assert purges


def test_churned_files_keep_no_residue():
    faults, erasures = durability.residue(2)
    assert faults == []
    assert erasures
