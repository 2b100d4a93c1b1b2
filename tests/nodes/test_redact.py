"""With `redact=` on an agent, a match reaches no model, summarizer, embedding or cache."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from lg_context import ContextMiddleware, Forget, Redact, ResponseCache, build_agent, compact
from tests.apps.test_middleware import CARD, Recording
from tests.support import THREAD, chat, events, new_id, reply, scripted, send, text_of, user, words


def account() -> str:
    """Read the account."""
    return f"{words(700)} Card on file: {CARD}. {words(700)}"


def calling(name, **args):
    return reply("", tool_calls=[{"name": name, "args": args, "id": new_id()}])


def agent(kind, model, summarizer=None, embeddings=None, saver=None, redact=("card",), **options):
    shared = {"summarizer": summarizer, "embeddings": embeddings, "redact": redact}
    saver = saver or InMemorySaver()
    if kind == "agent":
        return build_agent(model, [account], None, 2500, checkpointer=saver, **shared, **options)
    ours = ContextMiddleware(2500, **shared)
    return create_agent(model, [account], middleware=[ours], checkpointer=saver, **options)


@pytest.mark.parametrize("how", ["sync", "async"])
@pytest.mark.parametrize("kind", ["agent", "middleware"])
def test_nothing_that_a_user_or_a_tool_said_is_sent_with_a_match(kind, how):
    calls = [calling("account"), calling("recall", query="card on file")]
    model = scripted(lambda _: calls.pop(0) if calls else "OK.")
    summarizer, embeddings = scripted("Notes."), Recording()
    graph = agent(kind, model, summarizer, embeddings)

    send(graph, [user(f"Mine is {CARD}."), *chat(30), user(f"Is it {CARD}?")], how)
    state = send(graph, "And my card?", how)
    compact(graph, THREAD)

    assert "Mine is [redacted]." in repr(summarizer.prompts)
    assert "Card on file: [redacted]." in repr(embeddings.texts)
    assert CARD not in repr([model.prompts, summarizer.prompts, embeddings.texts, state])


@pytest.mark.parametrize("kind", ["agent", "middleware"])
def test_a_thread_from_before_loses_its_matches_and_its_summary_of_them(kind):
    summarizer = scripted(lambda prompt: "four one one" if CARD in text_of(prompt) else "Notes.")
    model, saver = scripted(), InMemorySaver()
    send(
        agent(kind, model, summarizer, saver=saver, redact=None), [user(CARD), *chat(40), user("?")]
    )
    assert "four one one" in text_of(model.prompts[-1])
    send(agent(kind, model, summarizer, saver=saver), "On.")
    assert CARD not in text_of(model.prompts[-1])
    assert "four one one" not in text_of(model.prompts[-1])


def test_the_cache_and_a_model_that_forgets_get_no_match(tmp_path):
    cache, judge = (
        ResponseCache(tmp_path / "cache.db", embeddings := Recording(), True),
        scripted("{}"),
    )
    model = scripted(lambda prompt: CARD if "Invent" in prompt[-1].text else "OK.")
    graph = build_agent(
        model,
        [],
        None,
        900,
        cache=cache,
        redact="card",
        forget=Forget(lambda m: judge.invoke(m) and []),
    )
    for request in (f"Is {CARD} good?", "Invent a card."):
        graph.invoke({"messages": request})
    assert [entry.question for entry in cache.entries()] == ["Is [redacted] good?"]
    assert CARD not in repr([embeddings.texts, judge.prompts])


def test_a_system_prompt_and_an_update_on_resuming_are_redacted_too():
    model = scripted()
    pause = {"checkpointer": InMemorySaver(), "interrupt_before": ["model"]}
    graph = build_agent(
        model, [], lambda *_: f"They pay with {CARD}.", 900, redact=["card"], **pause
    )
    send(graph, "Hi.")
    graph.invoke(Command(update={"messages": [user(CARD)]}), THREAD)
    assert [m.text for m in model.prompts[0]] == ["They pay with [redacted].", "Hi.", "[redacted]"]


def test_the_node_runs_and_reports_only_when_there_is_a_match():
    graph = agent("agent", scripted())
    assert [event["node"] for event in events(graph, [user("Hi.")])] == ["model"]
    assert events(graph, [user(CARD)])[0] == {"node": "redact", "action": "redacted", "messages": 1}


def test_the_node_works_under_any_reducer():
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    graph = (
        StateGraph(State).add_node("redact", Redact(["card"])).add_edge(START, "redact").compile()
    )
    result = graph.invoke({"messages": [{"role": "user", "content": CARD}, ("ai", CARD)]})
    assert result["messages"] == [{"role": "user", "content": "[redacted]"}, ("ai", "[redacted]")]
