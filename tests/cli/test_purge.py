import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lg_context.provenance import REPLACES
from tests.checkpoint.backends import SECRET, THREAD, backend_fixture
from tests.checkpoint.commands import answer, run
from tests.checkpoint.test_removal import tell

backend = backend_fixture(["sqlite-sync", "postgres-sync"])
sqlite = backend_fixture(["sqlite-sync"])


@pytest.mark.parametrize("what", [["--id", "secret"], ["--text", SECRET], ["--text", "-"]])
def test_a_purge_holds_for_a_running_application(backend, what):
    graph, _ = backend.open()
    tell(graph)
    assert "Would erase" in run(backend, "purge", "t", *what, "--dry-run", input=SECRET).output
    assert backend.holds()
    receipt = answer(backend, "purge", "t", *what, input=SECRET)
    assert (receipt["messages"], receipt["complete"]) == (1, True)
    assert SECRET not in repr([receipt, graph.get_state(THREAD)])
    backend.assert_gone()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["t"], "either --id or --text"),
        (["typo", "--id", "secret"], "no thread 'typo'"),
        (["t", "--id", "typo"], "No such message: typo"),
        (["t", "--text", "a"], "under 4 bytes"),
        (["t", "--text", ""], "under 4 bytes"),
        (["t", "--id", "replaced"], "--drop-summaries"),
    ],
)
def test_a_purge_that_cannot_do_what_was_asked_fails(sqlite, arguments, complaint):
    graph, _ = sqlite.open()
    tell(graph)
    summary = {"role": "user", "content": "Summary", "id": "sum", REPLACES: ["replaced"]}
    graph.update_state(THREAD, {"messages": [summary]})
    result = run(sqlite, "purge", *arguments)
    assert result.exit_code != 0
    assert complaint in result.output
    assert sqlite.holds()


def test_a_cache_that_cannot_be_reached_fails_the_command(sqlite):
    graph, checkpointer = sqlite.open()
    tell(graph)
    checkpointer.link("t", "unknown:cache")
    result = run(sqlite, "purge", "t", "--id", "secret")
    assert result.exit_code == 1
    assert "Could not reach unknown:cache" in result.output


@pytest.mark.parametrize(
    ("variable", "sent"),
    [
        ("LANGSMITH_API_KEY", [None, None]),
        ("LANGGRAPH_API_KEY", ["key", None]),
        ("LG_CONTEXT_SERVER_TOKEN", [None, "Bearer key"]),
    ],
)
def test_a_server_gets_only_the_credentials_meant_for_it(sqlite, monkeypatch, variable, sent):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.extend(map(self.headers.get, ("x-api-key", "authorization")))
            self.send_error(401)

    tell(sqlite.open()[0])
    monkeypatch.delenv("LANGGRAPH_API_KEY", raising=False)
    monkeypatch.setenv(variable, "key")
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        seen, url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert "LG_CONTEXT_SERVER_TOKEN" in run(sqlite, "purge", "t", "--server", url).output
    assert seen == sent


def test_a_text_from_a_file_that_windows_saved_is_purged(sqlite):
    tell(sqlite.open()[0])
    given = f"{SECRET}\r\n".encode("utf-8-sig")
    assert answer(sqlite, "purge", "t", "--text", "-", input=given)["messages"] == 1
