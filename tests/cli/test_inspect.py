import json
import sqlite3
from contextlib import closing
from typing import Annotated, TypedDict

import pytest
from click.testing import CliRunner
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import add_messages

from lg_context import (
    Budget,
    CallModel,
    ClearToolResults,
    PurgingCheckpointer,
    Recall,
    Summarize,
    Trim,
)
from lg_context.cli import main
from tests.support import chat, pipeline, reply, scripted, send, step, steps, user, words


@pytest.fixture
def saver(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db", check_same_thread=False)) as connection:
        yield SqliteSaver(connection)


def inspect(tmp_path, *arguments):
    return CliRunner().invoke(main, ["inspect", str(tmp_path / "db"), *arguments])


@pytest.mark.parametrize("wrap", [PurgingCheckpointer, lambda saver: saver])
def test_it_shows_the_prompt_that_the_model_got_and_what_left_it(tmp_path, saver, wrap):
    budget, model = Budget(6000), scripted("\x1b[31m[bold]Done.")
    clear = ClearToolResults(budget, trigger=("messages", 5), keep=1, clear_at_least=1)
    nodes = clear, Summarize(None, budget), Recall(budget), CallModel(model, budget)
    graph = pipeline(*nodes, checkpointer=wrap(saver))
    send(
        graph,
        [user("Name a parrot."), reply("Your parrot is called Quill."), *chat(80), user("On.")],
    )
    send(graph, [user("What is my parrot called?"), *steps(2, 60), *step(words(9000))])
    rows = json.loads(inspect(tmp_path, "1", "--json").output)["messages"]
    statuses = {row["status"] for row in rows}
    assert {
        "summarized",
        "summary",
        "words",
        "recalled",
        "kept",
        "cleared",
        "shortened",
    } <= statuses
    shown = [row for row in rows if row["status"] != "summarized"][:-1]
    for row, message in zip(shown, model.prompts[-1], strict=True):
        assert row["text"].startswith(message.text)
    assert sum(row["tokens"] for row in shown) == pytest.approx(
        budget.count(model.prompts[-1]), 0.01
    )
    table = inspect(tmp_path, "1").output
    assert "\\x1b[31m[bold]Done." in table
    assert "2 calls so far" in table


def test_a_stored_summary_is_shown_once(tmp_path, saver):
    node = Summarize(None, Budget(1000), persist=True)
    send(pipeline(node, persist=True, checkpointer=saver), [*chat(20), user("Now?")])
    rows = json.loads(inspect(tmp_path, "1", "--json").output)["messages"]
    assert [row["status"] for row in rows if "Summary of" in row["text"]] == ["summary"]


def test_a_delta_channel_is_rebuilt(tmp_path, saver):
    def reducer(state, writes):
        return add_messages(state, [message for write in writes for message in write])

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(reducer)]

    trim = Trim(Budget(9000), persist=True)
    graph = pipeline(trim, model=scripted(), persist=True, state=State, checkpointer=saver)
    send(graph, "One.")
    send(graph, "Two.")
    rows = json.loads(inspect(tmp_path, "1", "--json").output)["messages"]
    assert [row["text"] for row in rows] == ["One.", "OK.", "Two.", "OK."]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["2"], "no thread '2'"),
        (["1", "--checkpoint", "x"], "no such checkpoint"),
        (["1", "--messages-key", "chat"], "one of: messages"),
    ],
)
def test_a_wrong_name_is_explained(tmp_path, saver, arguments, cause):
    send(pipeline(Trim(Budget(100)), checkpointer=saver), "Hi.")
    result = inspect(tmp_path, *arguments)
    assert result.exit_code == 1
    assert cause in result.output
