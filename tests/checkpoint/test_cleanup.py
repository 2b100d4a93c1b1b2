"""Crashes, other processes, readers, locks and a full disk never yield a false "erased"."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks import durability
from lg_context.checkpoint import IncompleteErasureError, PurgingCheckpointer
from lg_context.checkpoint.backends import sqlite as sqlite_backend
from lg_context.checkpoint.erasure import followup
from lg_context.checkpoint.erasure.followup import Followup
from tests.checkpoint.backends import SECRET, THREAD, backend_fixture, chat, connect, say, thread
from tests.checkpoint.test_removal import KEPT, REMOVE, now, tell

ROOT = Path(__file__).parents[2]
files = backend_fixture(["sqlite-sync", "sqlite-async"])
shared = backend_fixture(["sqlite-sync", "postgres-sync"])


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(followup, "PATIENCE", 0.02)
    monkeypatch.setattr(followup, "PATIENCE_IN_A_RUN", 0.02)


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
        crash.setattr(Followup, "clean_files", lambda *args, **options: 1 / 0)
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


@pytest.fixture
def large(files, monkeypatch):
    """A stock database that counts as too large to rewrite in a turn, and its rewrites."""
    monkeypatch.setattr(sqlite_backend, "QUICK_REWRITE_BYTES", 0)
    monkeypatch.setattr(followup, "QUIET_SECONDS", 600)
    monkeypatch.setattr(followup, "LONGEST_WAIT_SECONDS", 600)
    rewrites, rebuild = [], sqlite_backend.Sqlite.rebuild
    monkeypatch.setattr(sqlite_backend.Sqlite, "rebuild", lambda d: rewrites.append(rebuild(d)))
    for name in "abc":
        tell(files.stock(), thread(name))
    graph, checkpointer = files.open()
    yield graph, checkpointer, rewrites
    finish_rewriting(monkeypatch, files, checkpointer)


def finish_rewriting(monkeypatch, files, checkpointer):
    monkeypatch.setattr(followup, "QUIET_SECONDS", 0)
    (checkpointer.target if files.is_async else checkpointer).engine.followup.rewriter.join(30)


def test_a_large_file_is_rewritten_after_the_turns_and_once_for_all(files, large, monkeypatch):
    graph, checkpointer, rewrites = large
    graph.update_state(thread("a"), REMOVE)
    graph.update_state(thread("b"), REMOVE)
    checkpointer.delete_thread("c")
    assert not rewrites
    assert SECRET not in repr(list(checkpointer.list(None)))
    finish_rewriting(monkeypatch, files, checkpointer)
    assert len(rewrites) == 1
    files.assert_gone()


def test_a_purge_waits_for_the_rewrite_of_a_large_file(files, large):
    graph, checkpointer, rewrites = large
    for name in "ab":
        graph.update_state(thread(name), REMOVE)
    assert checkpointer.purge("c", message_ids=["secret"]).complete
    assert len(rewrites) == 1
    files.assert_gone()


def test_a_program_that_ends_first_finishes_the_rewrite(sqlite):
    tell(sqlite.stock())
    program = (
        "import sys, lg_context.checkpoint.backends.sqlite as s; s.QUICK_REWRITE_BYTES = 0;"
        "from tests.checkpoint.test_cleanup import *; followup.QUIET_SECONDS = 600;"
        "chat().compile(PurgingCheckpointer(SqliteSaver(connect(sys.argv[1]))))"
        ".update_state(THREAD, REMOVE)"
    )
    subprocess.run([sys.executable, "-c", program, sqlite.path], check=True, cwd=ROOT)
    tasks = hold(sqlite, "").execute("SELECT kind FROM lg_context_tasks").fetchall()
    assert (tasks, sqlite.holds()) == ([], False)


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
