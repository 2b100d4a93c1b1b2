import json

import pytest

from tests.checkpoint.backends import SECRET, backend_fixture, say
from tests.checkpoint.commands import answer, run

backend = backend_fixture(["sqlite-sync", "postgres-sync"])
sqlite = backend_fixture(["sqlite-sync"])


def fill(graph):
    for name, person in (("a", "ann"), ("b", 42), ("c", "042")):
        said = say(f"{SECRET} {name}@example.com", "m")
        graph.invoke(said, {"configurable": {"thread_id": name, "user_id": person}})


def test_a_person_is_listed_found_purged_and_deleted(backend):
    fill(backend.open()[0])
    assert [row["metadata"] for row in answer(backend, "threads", "--where", "user_id=42")] == [
        {"user_id": 42}
    ]
    assert "user_id=ann" in run(backend, "threads").output
    assert len(answer(backend, "find", "--kind", "email", "--where", "user_id=ann")) == 1
    assert answer(backend, "purge", "--where", "user_id=ann", "--pattern", r"sk-\w+")["complete"]
    assert run(backend, "find", SECRET, "--where", "user_id=ann").exit_code == 1
    assert (
        answer(backend, "delete-threads", "--where", "user_id=42", "--dry-run")["checkpoints"] == 3
    )
    assert answer(backend, "delete-threads", "--where", "user_id=42")["thread_ids"] == ["b"]
    assert "1 of 2 threads" in run(backend, "purge", "--all-threads", "--text", SECRET).output
    assert answer(backend, "expire-messages", "--older-than", "1d")["messages"] == 0
    assert answer(backend, "expire-messages", "--older-than", "0m")["messages"] == 4
    assert not backend.holds("@example.com")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["find", SECRET], 0),
        (["find", "absent"], 1),
        (["find", "--pattern", "a*"], 2),
        (["find", "--pattern", "("], 2),
        (["find", SECRET, "--thread", "typo"], 2),
        (["find"], 2),
        (["find", SECRET, "--where", "userid=ann"], 2),
        (["delete-threads"], 2),
        (["delete-threads", "--where", "user_id="], 2),
        (["delete-threads", "--where", "userid=ann"], 1),
        (["purge", "--text", SECRET], 2),
        (["purge", "--where", "user_id=anne", "--text", SECRET], 1),
    ],
)
def test_the_exit_status_tells_found_from_absent_from_wrong(sqlite, arguments, status):
    fill(sqlite.open()[0])
    result = run(sqlite, *arguments)
    assert (result.exit_code, SECRET in result.output) == (status, False)
    assert len(answer(sqlite, "find", SECRET)) == 3


def test_the_bytes_show_what_a_stock_saver_deleted_until_a_vacuum(sqlite):
    fill(stock := sqlite.stock())
    for name in "abc":
        stock.checkpointer.delete_thread(name)
    assert run(sqlite, "find", SECRET).exit_code == 1
    for wanted in ([SECRET], ["--kind", "email"], ["--pattern", r"sk-\w+"]):
        result = run(sqlite, "find", *wanted, "--bytes", "--json")
        assert (result.exit_code, "chat.db" in json.loads(result.stdout)[0]["file"]) == (0, True)
    run(sqlite, "vacuum")
    assert run(sqlite, "find", SECRET, "--bytes").exit_code == 1
