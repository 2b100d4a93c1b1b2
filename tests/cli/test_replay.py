import json
import re
import sqlite3
from contextlib import closing
from typing import TypedDict

import pytest
from click.testing import CliRunner
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import SystemMessage, convert_to_openai_messages
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import StateGraph

from lg_context import Budget, PurgingCheckpointer, build_agent
from lg_context.cli import main
from tests.support import THREAD, chat, reply, scripted, step, steps, user, words

MESSAGES = [SystemMessage("Be brief."), *chat(12), user("北京 café"), *steps(8), reply("Done.")]


def replay(messages, *options, size=1200):
    arguments = ["replay", "-", "--max-input-tokens", str(size), *map(str, options)]
    return CliRunner().invoke(main, arguments, json.dumps(convert_to_openai_messages(messages)))


def figures(*arguments, **options):
    result = replay(*arguments, "--json", **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def of_database(*arguments):
    result = CliRunner().invoke(main, ["replay", *map(str, arguments), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_each_reply_is_a_call_counted_with_and_without_management():
    calls = figures(MESSAGES)["calls"]
    replies = [at for at, message in enumerate(MESSAGES) if message.type == "ai"]
    whole = [Budget(1).count(MESSAGES[:at]) for at in replies]
    assert [call["unmanaged_tokens"] for call in calls] == whole
    assert max(call["tokens"] for call in calls) <= 1200 < whole[-1]
    assert any("summarize" in call["freed_by"] for call in calls)


def test_the_managed_prompts_are_those_of_the_real_agent():
    messages = chat(20)
    answers = iter(messages[1::2])
    model = scripted(lambda _: next(answers))
    agent = build_agent(model, max_input_tokens=1200, checkpointer=SqliteSaver(memory()))
    for question in messages[::2]:
        agent.invoke({"messages": [question]}, THREAD)
    sent = [Budget(1).count(prompt) for prompt in model.prompts]
    assert [call["tokens"] for call in figures(messages)["calls"]] == pytest.approx(sent, rel=0.02)


def memory():
    return sqlite3.connect(":memory:", check_same_thread=False)


def test_the_bill_is_in_dollars_at_the_models_prices_or_the_given_ones():
    messages = [user(words(1500)), reply("One."), user("More."), reply("Two.")]
    listed = figures(messages, "--model", "anthropic:claude-sonnet-4-5", size=9000)
    first, second = (call["tokens"] for call in listed["calls"])
    output = 2 * Budget(1).counter.part(messages[1])
    assert listed["cost"] == pytest.approx((3.75 * second + 0.3 * first + 15 * output) / 1e6)
    given = figures(messages, "--prices", "input=3, output=15", size=9000)
    assert given["cost"] == pytest.approx(listed["cost"])
    assert figures(MESSAGES, "--summarizer", "gpt-4o")["cost"] > 1.1 * figures(MESSAGES)["cost"]


BARE = "summarize=False, recall=False"
COPYING = [
    user("Fix it. Never touch the tests."),
    *step(f"{words(200)}\nthe line that must be changed\n{words(200)}"),
    *steps(30, size=200),
    *step("Edited.", args={"old": "the line that must be changed"}),
    user("Thanks."),
    reply("Done."),
]


def test_blind_steps_and_the_users_words_follow_the_options():
    def measured(*options, size=4000):
        found = figures(COPYING, *options, size=size)
        return found["copying_steps"], found["blind_steps"], found["words_kept"] == 1

    assert measured(size=50_000) == (1, 0, True)
    assert measured() == (1, 1, True)
    talk = [
        user("Never use feet."),
        *(m for _ in range(9) for m in (reply(words(300)), user("More"))),
    ]
    assert figures(talk)["words_kept"] == 1 > figures(talk, "--options", BARE)["words_kept"]


def test_a_sweep_prints_the_line_of_the_cheapest_setting_that_is_not_blind(tmp_path):
    swept = figures(COPYING, "--sweep", "--plot", tmp_path / "sweep.svg", size=16_000)
    seeing = [trial["cost"] for trial in swept["sweep"] if not trial["blind_steps"]]
    assert 0 < len(seeing) < len(swept["sweep"])
    assert not swept["best"]["blind_steps"]
    assert swept["best"]["cost"] <= min(seeing) / 0.97
    assert b"Blind steps" in (tmp_path / "sweep.svg").read_bytes()
    shown = replay(COPYING, "--sweep", "--max-blind", 100, size=16_000).stdout.splitlines()[-1]
    assert eval(shown, {"build_agent": build_agent, "model": scripted(), "tools": []}).nodes
    again = figures(COPYING, "--options", re.search(r"tools, (.*)\)", shown)[1])
    assert again["cost"] == pytest.approx(min(t["cost"] for t in swept["sweep"]), rel=0.03)


def test_a_request_over_the_budget_is_named_and_the_rest_is_replayed():
    result = replay([*chat(2), user("SECRET " * 3000), reply("No."), *chat(3)], "--json")
    assert len(json.loads(result.stdout)["calls"]) == 5
    assert "over the budget: item 6." in result.stderr


def test_the_system_prompt_and_the_tools_can_be_given(tmp_path):
    tools = [
        {"name": f"tool_{n}", "description": words(30), "input_schema": {}} for n in range(200)
    ]
    (tmp_path / "tools").write_text(json.dumps(tools))
    (tmp_path / "prompt").write_text(prompt := words(300), "utf-16")
    given = "--tools", tmp_path / "tools", "--system-prompt", tmp_path / "prompt"
    [call] = figures([user("Hi"), reply("Hello")], *given, size=8000)["calls"]
    whole = Budget(1, tools=tools, system_prompt=prompt).count([user("Hi")])
    assert 300 < call["tokens"] < 2000 < call["unmanaged_tokens"] == whole


@pytest.mark.parametrize(
    ("messages", "options", "cause"),
    [
        ([], [], "no messages"),
        (MESSAGES[:2], [], "no reply"),
        ([user("SECRET " * 3000), reply("No.")], [], "--max-input-tokens"),
        (MESSAGES, ["--options", "recall=print(1)"], "plain values"),
        (MESSAGES, ["--options", "sumarize=False"], "no option 'sumarize'"),
        (MESSAGES, ["--options", 'clear={"keep": -1}'], "keep must be"),
        (MESSAGES, ["--model", "unheard-of"], "--prices"),
        (MESSAGES, ["--prices", "input='3'"], "a number"),
        (MESSAGES, ["--plot", "cost.doc"], ".png"),
        (MESSAGES, ["--thread", "1"], "a database's threads"),
    ],
    ids=range(10),
)
def test_bad_input_is_named_and_never_quoted(messages, options, cause):
    result = replay(messages, *options)
    assert result.exit_code
    assert cause in result.output
    assert "SECRET" not in result.output


def test_the_calls_are_drawn(tmp_path):
    assert "Blind steps" in replay(MESSAGES, "--plot", tmp_path / "cost.png").stdout
    assert (tmp_path / "cost.png").read_bytes().startswith(b"\x89PNG")


def fill(saver, *middleware, turns=3):
    agent = create_agent(scripted("An answer."), middleware=middleware, checkpointer=saver)
    for thread in "abc":
        for turn in range(turns):
            config = {"configurable": {"thread_id": thread, "user_id": thread}}
            agent.invoke({"messages": f"Question {turn}"}, config)


@pytest.mark.parametrize("wrap", [lambda saver: saver, PurgingCheckpointer])
def test_a_sqlite_file_is_read_and_not_written(tmp_path, wrap):
    with closing(sqlite3.connect(path := tmp_path / "chat.db", check_same_thread=False)) as conn:
        fill(wrap(SqliteSaver(conn)))
    before = path.read_bytes()
    assert len(of_database(path)["calls"]) == 9
    assert of_database(path, "--thread", "b")["calls"][0]["where"] == "message 2 of thread b"
    assert len(of_database(path, "--where", "user_id=c")["calls"]) == 3
    sample = of_database(path, "--sample", 2)
    assert (len(sample["calls"]), *sample["notes"].values()) == (6, ["2 of 3 threads"])
    assert path.read_bytes() == before


def test_a_stock_postgres_database_gets_no_table_of_ours(postgres_url):
    from langgraph.checkpoint.postgres import PostgresSaver

    with PostgresSaver.from_conn_string(postgres_url) as saver:
        saver.setup()
        fill(saver)
        assert len(of_database(postgres_url)["calls"]) == 9
        assert not saver.conn.execute("SELECT FROM pg_class WHERE relname ~ 'lg_context'").rowcount
        fill(PurgingCheckpointer(saver), turns=1)
    assert len(of_database(postgres_url)["calls"]) == 12


def test_what_a_summarizer_deleted_is_read_from_the_history_or_else_named(tmp_path):
    summarize = SummarizationMiddleware(scripted(), trigger=("messages", 6), keep=("messages", 2))
    for name, wrap in (("stock", lambda saver: saver), ("ours", PurgingCheckpointer)):
        with closing(sqlite3.connect(tmp_path / name, check_same_thread=False)) as conn:
            fill(wrap(SqliteSaver(conn)), summarize, turns=8)
    whole = [m for n in range(8) for m in (user(f"Question {n}"), reply("An answer."))]
    stock = of_database(tmp_path / "stock", "--thread", "a")
    assert (stock["tokens"], stock["notes"]) == (figures(whole)["tokens"], {})
    assert "summarized for good" in str(of_database(tmp_path / "ours", "--thread", "a")["notes"])


def test_each_call_in_a_folder_costs_what_its_own_model_does(tmp_path):
    for name in ("claude-sonnet-4-5", "claude-haiku-4-5"):
        said = [{"role": "user", "content": name}, {"role": "ai", "content": "Hi", "model": name}]
        (tmp_path / f"{name}.json").write_text(json.dumps(said))
    apart = [of_database(path)["cost"] for path in sorted(tmp_path.iterdir())]
    assert of_database(tmp_path)["cost"] == pytest.approx(sum(apart))
    assert apart[1] == pytest.approx(3 * apart[0], rel=0.1)


def test_a_chat_that_only_a_subgraph_holds_is_replayed(tmp_path):
    inner = create_agent(scripted())
    builder = StateGraph(TypedDict("State", {"question": str}))
    builder.add_node("ask", lambda state: inner.invoke({"messages": state["question"]}) and {})
    with closing(sqlite3.connect(tmp_path / "db", check_same_thread=False)) as conn:
        graph = builder.set_entry_point("ask").compile(SqliteSaver(conn))
        for question in ("Why?", "How?"):
            graph.invoke({"question": question}, THREAD)
    assert len(of_database(tmp_path / "db")["calls"]) == 2
