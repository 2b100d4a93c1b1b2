import sqlite3

import pytest
from click.testing import CliRunner
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from lg_context.cli import main
from tests.checkpoint.backends import SECRET, backend_fixture, say, thread
from tests.checkpoint.commands import answer, run
from tests.checkpoint.test_removal import now, tell
from tests.checkpoint.test_saver import Cipher

backend = backend_fixture(["sqlite-sync", "postgres-sync"])
sqlite = backend_fixture(["sqlite-sync"])
ENCRYPTED = EncryptedSerializer(Cipher())


def test_threads_and_find_cover_both_formats(backend):
    graph, _ = backend.open()
    tell(graph)
    tell(backend.stock(), thread("old"))
    graph.invoke(say("hi"), thread("[red]\x1b[2J"))
    listed = {
        row["thread_id"]: (row["checkpoints"], row["format"]) for row in answer(backend, "threads")
    }
    assert listed == {
        "t": (9, "lg-context"),
        "old": (9, "stock"),
        "[red]\x1b[2J": (3, "lg-context"),
    }
    assert "[red]\\x1b[2J" in run(backend, "threads").output
    found = answer(backend, "find", "-", input=f"{SECRET}\n")
    assert [(row["thread_id"], row["message_ids"]) for row in found] == [
        ("old", ["secret"]),
        ("t", ["secret"]),
    ]
    assert SECRET not in run(backend, "find", SECRET, "--thread", "t").output
    assert "No thread" in run(backend, "find", "absent").output


def test_reading_and_dry_runs_leave_a_stock_file_untouched(sqlite):
    tell(sqlite.stock())
    sqlite.stack.close()
    before = sqlite.path.read_bytes()
    assert answer(sqlite, "find", SECRET)
    assert answer(sqlite, "prune", "--keep-last", "1", "--dry-run")["checkpoints"] == 8
    assert answer(sqlite, "purge", "t", "--id", "secret", "--dry-run")["messages"] == 1
    assert answer(sqlite, "convert", "--dry-run")["checkpoints"] == 9
    assert sqlite.path.read_bytes() == before


def test_prune_and_vacuum_give_space_back(backend):
    graph, _ = backend.open()
    tell(graph)
    graph.invoke(say("big " * 100_000, "big"), thread("other"))
    assert run(backend, "prune").exit_code == 2
    assert run(backend, "prune", "--older-than", "soon").exit_code == 2
    assert answer(backend, "prune", "--older-than", "30d")["checkpoints"] == 0
    assert answer(backend, "prune", "t", "--keep-last", "2")["checkpoints"] == 7
    assert answer(backend, "prune", "other", "--older-than", "0m")["checkpoints"] == 3
    sizes = answer(backend, "vacuum")
    assert sizes["bytes_after"] < sizes["bytes_before"]
    assert len(now(graph)) == 6


def test_an_encrypted_database_needs_its_serializer(sqlite):
    tell(sqlite.open(serde=ENCRYPTED)[0])
    assert "LG_CONTEXT_SERDE" in run(sqlite, "find", SECRET).output
    assert answer(sqlite, "find", SECRET, env={"LG_CONTEXT_SERDE": f"{__name__}:ENCRYPTED"})


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("missing", "no file"), ("text", "not a database"), ("other", "no LangGraph checkpoints")],
)
def test_a_wrong_file_gets_one_line_and_is_not_changed(tmp_path, name, complaint):
    (tmp_path / "text").write_text("Not SQLite. " * 50)
    sqlite3.connect(tmp_path / "other").execute("CREATE TABLE mine (x)").connection.close()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = CliRunner().invoke(main, ["vacuum", str(tmp_path / name)], catch_exceptions=False)
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert complaint in result.output
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
