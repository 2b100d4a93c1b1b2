"""`lg-context purge --server`, against the real server."""

import json
import socket
import sqlite3
from contextlib import closing
from uuid import uuid4

import pytest
from click.testing import CliRunner
from langgraph.checkpoint.memory import InMemorySaver

from lg_context import Budget, PurgingCheckpointer, Trim
from lg_context.cli import main
from lg_context.cli import server as command
from tests.studio.devserver import wait_until
from tests.support import THREAD, pipeline, send

STORE = ".langgraph_ops.pckl"


def purge(server, thread, *options, database=None, url=None, fails=False):
    target = [str(database or server.database), thread, "--server", url or server.url]
    result = CliRunner().invoke(main, ["purge", *target, *options], catch_exceptions=False)
    assert result.exit_code == fails, result.output
    return result.output


def checkpoints(server, thread):
    return [state["checkpoint_id"] for state in server.history(thread)]


def test_a_text_leaves_every_file_and_the_thread_outlives_a_restart(server, secret):
    thread = server.thread("chat", "I live in Ghent.", f"My key is {secret}.")
    server.client.threads.update(thread, metadata={"title": f"About {secret}"})
    question = "How long does shipping take?"
    server.thread("support", question)
    before = checkpoints(server, thread)
    wait_until(lambda: STORE in server.files_holding(secret))

    receipt = json.loads(purge(server, thread, "--text", secret, "--json"))

    assert receipt["complete"]
    assert receipt["server"] == {"runs": 1, "replayable": False, "remaining": []}
    assert secret not in server.own_copies(thread)
    assert "My key is [redacted]." in server.own_copies(thread)
    assert len(server.client.runs.list(thread)) == 1
    server.stop()
    assert server.files_holding(secret) == set()
    server.start()
    assert checkpoints(server, thread) == before
    server.say(thread, "chat", "Where do I live?")
    assert "Ghent" in server.reply(thread)
    assert server.say(server.thread("support"), "support", question) == ["cache_lookup:hit"]


def test_a_message_goes_by_id_and_a_copy_of_the_thread_keeps_its_history(
    server, secret, monkeypatch
):
    monkeypatch.setattr(command, "PAGE", 1)
    thread = server.thread("chat", f"My key is {secret}.", "I live in Ghent.")
    copy = server.client.threads.copy(thread)["thread_id"]
    before = checkpoints(server, thread)

    assert "2 runs" in purge(server, thread, "--id", server.messages(thread)[0]["id"])

    assert secret not in server.own_copies(thread) + json.dumps(server.history(thread))
    assert checkpoints(server, thread) == checkpoints(server, copy) == before
    assert secret in json.dumps(server.messages(copy))


def test_after_forget_the_server_is_cleared_without_naming_the_text(server, secret):
    said = f"My key is {secret}.", "Forget my key."
    thread = server.thread("forgetting", *said, stream_resumable=True)
    assert secret in server.own_copies(thread)

    assert "Restart it" in purge(server, thread)

    assert secret not in server.own_copies(thread)
    assert len(server.messages(thread)) == 4


def test_a_purge_reaches_the_cache_of_the_running_server(server, secret):
    question = f"When do refunds arrive for {secret}?"
    thread = server.thread("support", question)

    assert "1 cache entries" in purge(server, thread, "--text", secret)

    assert not any("sqlite" in name for name in server.files_holding(secret))
    assert "cache_lookup:miss" in server.say(server.thread("support"), "support", question)


def test_a_paused_thread_resumes_without_repeating_a_finished_task(server, secret):
    thread = server.thread("pausing", f"Pay with {secret}.")
    assert secret in json.dumps(server.client.threads.get(thread)["interrupts"])

    purge(server, thread, "--text", secret)

    assert secret not in server.own_copies(thread)
    assert server.client.threads.get(thread)["status"] == "interrupted"
    server.client.runs.wait(thread, "pausing", command={"resume": "Yes."})
    assert server.reply(thread) == "Yes."
    assert (server.folder / "payments").read_text() == "paid "


def test_the_fork_that_refreshes_a_thread_does_not_push_out_its_only_checkpoint():
    graph = pipeline(
        Trim(Budget(1000)), checkpointer=PurgingCheckpointer(InMemorySaver(), keep_last=1)
    )
    send(graph, "Hello.")
    latest = graph.get_state(THREAD)

    graph.update_state(latest.config, None, as_node="__copy__")

    assert graph.get_state(latest.config).values == latest.values


def test_what_the_server_cannot_edit_is_named(server, secret):
    thread, config = str(uuid4()), {"tags": [secret]}
    server.say(thread, "chat", "Hello.", config=config, if_not_exists="create")
    cron = server.client.crons.create_for_thread(
        thread, "chat", schedule="0 0 29 2 *", input={"messages": [("user", secret)]}
    )

    output = purge(server, thread, "--text", secret, fails=True)

    assert f"the thread's config, cron job {cron['cron_id']}" in output
    assert secret not in output


def test_a_rehearsal_or_a_mistake_changes_nothing(server, secret):
    thread = server.thread("chat", f"My key is {secret}.")
    before = server.own_copies(thread), server.history(thread)
    text = "--text", secret

    assert "would delete the records of 1 runs" in purge(server, thread, *text, "--dry-run")
    assert "No such message" in purge(server, thread, "--id", "typo", fails=True)
    assert "404" in purge(server, thread, *text, url=f"{server.url}/wrong", fails=True)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://ada:hunter2@127.0.0.1:{unheard.getsockname()[1]}"
        output = purge(server, thread, *text, url=url, fails=True)
    assert "Could not reach" in output
    assert "hunter2" not in output

    assert (server.own_copies(thread), server.history(thread)) == before


@pytest.mark.parametrize("stale", [False, True])
def test_a_backup_is_not_taken_for_the_servers_database(server, secret, tmp_path, stale):
    thread = server.thread("chat", f"My key is {secret}.")
    backup = tmp_path / "backup.sqlite"
    with closing(sqlite3.connect(server.database)) as live, closing(sqlite3.connect(backup)) as to:
        live.backup(to)
    if stale:
        server.say(thread, "chat", "Hello.")
    before = server.history(thread)

    output = purge(server, thread, "--text", secret, database=backup, fails=True)

    assert "does not keep this thread's checkpoints" in output
    assert server.history(thread) == before


def test_a_thread_with_a_run_under_way_is_left_alone(server, secret):
    thread = server.thread("chat", f"My key is {secret}.")
    server.client.runs.create(thread, "chat", input={"messages": []}, after_seconds=3600)

    assert "under way" in purge(server, thread, "--text", secret, fails=True)

    assert secret in json.dumps(server.messages(thread))
