"""`build_agent` and `ContextMiddleware` keep one contract."""

import sqlite3
import uuid
from contextlib import closing

import pytest
from blockbuster import blockbuster_ctx
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, dynamic_prompt
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from lg_context import (
    Budget,
    ContextMiddleware,
    PurgingCheckpointer,
    ResponseCache,
    Usage,
    build_agent,
)
from tests.support import THREAD, assert_valid, chat, scripted, send, text_of, user, words


@tool
def search(query: str) -> str:
    """Search the archive."""
    return f"Found doc_{query}.txt. {words(150)}"


def calling(name, **arguments):
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": uuid.uuid4().hex}])


def worker(steps):
    """A model that searches so many times for each request."""

    def script(prompt):
        done = len(model.prompts)
        return calling("search", query=str(done)) if done % (steps + 1) else "Done."

    model = scripted(script)
    return model


def with_nodes(model, tools, limit, saver, **options):
    return build_agent(model, tools, "Be brief.", limit, checkpointer=saver, **options)


def with_middleware(model, tools, limit, saver, **options):
    managed = [ContextMiddleware(limit, **options)]
    return create_agent(
        model, tools, system_prompt="Be brief.", middleware=managed, checkpointer=saver
    )


both = pytest.mark.parametrize("make", [with_nodes, with_middleware])


@both
@pytest.mark.parametrize("how", ["sync", "async", "stream"])
def test_a_long_tool_loop_stays_valid_and_within_budget_and_loses_nothing(make, how):
    model = worker(25)
    agent = make(model, [search], 2500, InMemorySaver(), summarizer=scripted("NOTES"))
    state = send(agent, "Find it.", how)
    for prompt, offered in zip(model.prompts, model.offered, strict=True):
        assert_valid(prompt)
        assert Budget(1, tools=offered).count(prompt) <= 2500
        assert [message.text for message in prompt[:2]] == ["Be brief.", "Find it."]
    assert "doc_1.txt" in text_of(model.prompts[-1])
    assert len(state["messages"]) == 52
    assert Usage.of(state).calls == 26
    assert list(agent.invoke({"messages": [user("Again.")]}, THREAD)) == ["messages"]


def test_both_send_the_same_prompts():
    history, prompts = [*chat(40), user("What did q3 say?")], []
    for make in (with_nodes, with_middleware):
        send(make(model := scripted(), [search], 2500, InMemorySaver()), history)
        prompts.append([message.text for message in model.prompts[0]])
    assert prompts[0] == prompts[1]
    assert len(prompts[0]) < 30


@both
def test_only_the_reply_streams(make):
    agent = make(scripted("The reply."), [], 1200, InMemorySaver(), summarizer=scripted("NOTES"))
    stream = agent.stream({"messages": [*chat(30), user("Now?")]}, THREAD, stream_mode="messages")
    assert [message.text for message, _ in stream] == ["The ", "reply."]


@both
def test_a_model_with_no_tools_is_offered_none_of_ours(make):
    send(make(model := scripted(), [], 1200, InMemorySaver()), [*chat(30), user("Now?")])
    assert model.offered == [[]]


@both
def test_the_window_comes_from_the_profile_or_the_error_says_what_to_pass(make):
    model = scripted(profile={"max_input_tokens": 2000})
    send(make(model, [], None, InMemorySaver()), [*chat(40), user("Now?")])
    assert Budget(1).count(model.prompts[0]) <= 1500
    with pytest.raises(ValueError, match="max_input_tokens"):
        send(make(scripted(), [], None, InMemorySaver()), "Hi.")


@both
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"trigger": ("tokens", 5)}, "no option 'trigger'"),
        ({"summarize": {"keep": 5}}, "keep must be"),
        ({"summarize": {"persist": True}}, "your own graph"),
        ({"trim": False}, "dict of options"),
        ({"clear": {"keep": -1}}, "keep must be"),
    ],
)
def test_a_bad_option_fails_at_construction(make, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make(scripted(), [search], 1000, None, **options)


@both
def test_a_removed_message_leaves_no_byte_though_it_was_summarized_and_recalled(make, tmp_path):
    model, secret = scripted(), user("My locker code is kX93_vq7Lm2.")
    with closing(sqlite3.connect(tmp_path / "db", check_same_thread=False)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")
        agent = make(model, [], 1500, PurgingCheckpointer(SqliteSaver(connection)))
        send(agent, [secret])
        for _ in range(25):
            send(agent, words(60))
        send(agent, "What is my locker code?")
        assert text_of(model.prompts[-1]).count("kX93_vq7Lm2") >= 2
        agent.update_state(THREAD, {"messages": [RemoveMessage(id=secret.id)]})
        assert not any(b"kX93_vq7Lm2" in file.read_bytes() for file in tmp_path.iterdir())
        send(agent, "What is my locker code?")
        assert "kX93_vq7Lm2" not in text_of(model.prompts[-1])
        assert "earlier messages" in text_of(model.prompts[-1])


@both
async def test_nothing_blocks_the_event_loop(make, tmp_path):
    async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        model = worker(12)
        agent = make(model, [search], 2000, PurgingCheckpointer(saver), summarizer=scripted("N"))
        with blockbuster_ctx("lg_context"):
            for request in ("Find it.", "Which doc came first?"):
                state = await agent.ainvoke({"messages": [user(request)]}, THREAD)
    assert len(state["messages"]) == 52


def test_a_short_thread_skips_the_nodes_that_have_nothing_to_do():
    agent = with_nodes(scripted(), [search], 1500, InMemorySaver())

    def ran(messages):
        return [node for update in agent.stream({"messages": messages}, THREAD) for node in update]

    assert ran([user("Hi.")]) == ["model"]
    assert "summarize" in ran([*chat(30), user("Now?")])
    assert {"select_tools", "clear", "summarize", "recall", "trim"} <= set(agent.get_graph().nodes)


def test_an_unknown_tool_gets_an_error_result_and_a_direct_one_ends_the_turn():
    @tool(return_direct=True)
    def finish() -> str:
        """Finish."""
        return "The answer."

    replies = iter([calling("missing"), calling("finish")])
    agent = with_nodes(scripted(lambda _: next(replies)), [finish], 2000, InMemorySaver())
    messages = send(agent, "Go.")["messages"]
    assert messages[2].status == "error"
    assert messages[-1].text == "The answer."


def test_a_cache_hit_skips_compaction_and_the_model(tmp_path):
    model, cache = scripted("Open nine to five."), ResponseCache(tmp_path / "cache")
    agent = build_agent(model, [search], max_input_tokens=2000, cache=cache)
    agent.invoke({"messages": [("user", "When are you open?")]})
    (update,) = agent.stream({"messages": [("user", "When are you open?")]})
    assert update["cache_lookup"]["messages"][0].text == "Open nine to five."
    assert len(model.prompts) == 1


def test_the_middleware_counts_a_system_prompt_that_changes():
    @dynamic_prompt
    def prompt(request):
        return words(100 * len(model.prompts) + 10)

    model = scripted()
    middleware = [prompt, ContextMiddleware(1800)]
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())
    for _ in range(10):
        send(agent, words(100))
    assert 1000 < max(map(Budget(1).count, model.prompts)) <= 1800


@both
def test_a_thread_that_langchains_middleware_began_carries_on(make):
    saver, sizes = InMemorySaver(), {"trigger": ("messages", 8), "keep": ("messages", 2)}
    theirs = SummarizationMiddleware(scripted("The user's order is ZX-99120."), **sizes)
    send(create_agent(worker(6), [search], middleware=[theirs], checkpointer=saver), "Find it.")
    agent = make(model := worker(3), [search], 2000, PurgingCheckpointer(saver))
    for _ in range(6):
        state = send(agent, words(20))
    assert Usage.of(state).freed
    for prompt in model.prompts:
        assert_valid(prompt)
        assert "ZX-99120" in text_of(prompt)


@both
def test_tools_that_the_provider_runs_bring_none_of_ours(make):
    model = scripted()
    send(make(model, [{"type": "web_search"}], 4000, InMemorySaver()), "Any news?")
    assert model.offered == [[{"type": "web_search"}]]
