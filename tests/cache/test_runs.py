"""Which runs get a stored reply: regenerating, bypassing, the state, and the middleware."""

import asyncio
from itertools import count
from uuid import UUID

import numpy as np
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware, dynamic_prompt, wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from lg_context import (
    CacheLookup,
    CacheStore,
    ContextMiddleware,
    PurgingCheckpointer,
    ResponseCache,
    build_agent,
)
from lg_context.scripted import ScriptedModel
from tests.cache.support import Words


def numbering():
    numbers = count(1)
    return ScriptedModel(script=lambda prompt: f"Reply {next(numbers)}.")


def thread(name, **more):
    return {"configurable": {"thread_id": name, **more}}


def say(agent, config, text="Tell me a joke", given=None, **options):
    return agent.invoke(given or (text and {"messages": text}), config, **options)["messages"][
        -1
    ].text


def with_middleware(cache, *others, **options):
    middleware = [ContextMiddleware(8000, cache=cache), *others]
    return create_agent(numbering(), middleware=middleware, **options)


@pytest.fixture(params=["graph", "middleware"])
def agent(request, tmp_path):
    cache, saver = ResponseCache(tmp_path / "cache.sqlite"), PurgingCheckpointer(InMemorySaver())
    if request.param == "graph":
        made = build_agent(numbering(), max_input_tokens=8000, cache=cache, checkpointer=saver)
    else:
        made = with_middleware(cache, checkpointer=saver)
    made.response_cache = cache
    return made


def test_regenerating_gets_a_fresh_reply_whoever_the_first_was_made_for(agent):
    assert [say(agent, thread(name)) for name in "ab"] == ["Reply 1."] * 2
    for name, fresh in (("a", "Reply 2."), ("b", "Reply 3.")):
        first = list(agent.get_state_history(thread(name)))[-1]
        assert say(agent, first.config, None) == fresh
    assert say(agent, thread("c")) == "Reply 1."


def test_so_does_removing_the_reply_and_running_again(agent):
    say(agent, thread("a"))
    served = agent.invoke({"messages": "Tell me a joke"}, thread("b"))["messages"][-1]
    assert say(agent, thread("b"), [RemoveMessage(served.id)]) == "Reply 2."


def test_a_message_that_is_reused_in_other_threads_is_no_regeneration(agent):
    question = HumanMessage("Tell me a joke", id="q")
    assert [say(agent, thread(name), [question]) for name in "ab"] == ["Reply 1."] * 2


def test_a_run_that_skips_the_cache_neither_reads_nor_writes(agent):
    skips = [True, False, True, False]
    said = [say(agent, thread(str(n), skip_cache=skip)) for n, skip in enumerate(skips)]
    assert said == ["Reply 1.", "Reply 2.", "Reply 3.", "Reply 2."]


def test_an_async_run_is_served_and_deleting_the_source_erases_the_entry(agent):
    say(agent, thread("a"))
    state = asyncio.run(agent.ainvoke({"messages": "Tell me a joke"}, thread("b")))
    assert state["messages"][-1].text == "Reply 1."
    agent.checkpointer.delete_thread("a")
    assert agent.response_cache.entries() == []


def test_the_middleware_keys_on_what_later_middleware_renders_and_masks():
    prompt = dynamic_prompt(lambda request: f"Speak {request.runtime.context['language']}.")
    cache = ResponseCache(":memory:")
    agent = with_middleware(cache, prompt, PIIMiddleware("email"))
    said = [
        say(agent, {}, "I am ada@example.com", context={"language": language})
        for language in ("Dutch", "Thai", "Dutch")
    ]
    assert said == ["Reply 1.", "Reply 2.", "Reply 1."]
    assert "ada@" not in repr(cache.entries())


class State(MessagesState):
    user_id: str
    account: object
    documents: list


def own_graph(cache, during=lambda state: None, **options):
    numbers, lookup = count(1), CacheLookup(cache, ScriptedModel(), **options)

    def model(state):
        during(state)
        return {"messages": [AIMessage(f"Reply {next(numbers)}.")], "documents": ["retrieved"]}

    builder = StateGraph(State).add_node("lookup", lookup).add_edge(START, "lookup")
    builder.add_sequence([("model", model), ("store", CacheStore(lookup))])
    graph = builder.add_conditional_edges("lookup", lookup.hit, {True: END, False: "model"})

    def ask(config=None, question="My balance?", context=None, **state):
        return say(
            graph.compile(), config, None, given={"messages": question, **state}, context=context
        )

    ask.builder = graph
    return ask


@pytest.mark.parametrize(
    "accounts", [("ann", "bob"), ({"n": 1}, {"n": 2}), (np.zeros(5000), np.eye(1, 5000, 2500)[0])]
)
def test_the_key_covers_the_state_as_it_was_at_the_lookup(accounts):
    ask = own_graph(ResponseCache(":memory:"))
    assert [ask(account=each) for each in accounts * 2] == ["Reply 1.", "Reply 2."] * 2


def test_a_state_that_cannot_be_keyed_is_not_cached_unless_its_keys_are_named():
    for options, second in (({}, "Reply 2."), ({"state_keys": ["user_id"]}, "Reply 1.")):
        ask = own_graph(ResponseCache(":memory:"), **options)
        assert [ask(account=object()) for _ in "12"] == ["Reply 1.", second]


def test_overlapping_runs_of_one_message_do_not_trade_replies():
    question = [HumanMessage("My balance?", id="q")]

    def during(state):
        if state["account"] == "ann":
            with pytest.raises(ZeroDivisionError):
                ask(question=question, account="bob")
        elif not failed:
            failed.append(True)
            raise ZeroDivisionError

    failed, ask = [], own_graph(ResponseCache(":memory:"), during)
    assert ask(question=question, account="ann") == "Reply 1."
    assert ask(question=question, account="bob") == "Reply 2."


@pytest.mark.parametrize("place", ["state", "metadata"])
def test_the_user_is_read_from_the_state_and_from_metadata(place):
    cache = ResponseCache(":memory:", Words())
    ask = own_graph(cache, state_keys=())
    said = [
        ask(user_id=user) if place == "state" else ask({"metadata": {"user_id": user}})
        for user in ("ann", "bob", "ann")
    ]
    assert said == ["Reply 1.", "Reply 2.", "Reply 1."]
    assert cache.invalidate(user="ann") == 1


def test_sending_the_question_again_from_an_earlier_checkpoint_is_a_regeneration(agent):
    say(agent, thread("a"))
    assert say(agent, list(agent.get_state_history(thread("a")))[-1].config) == "Reply 2."


def test_middleware_that_rejects_a_reply_gets_another():
    @wrap_model_call
    def twice(request, handler):
        handler(request)
        return handler(request)

    assert say(with_middleware(ResponseCache(":memory:"), twice), {}) == "Reply 2."


def test_the_key_covers_the_run_s_context():
    ask = own_graph(ResponseCache(":memory:"))
    assert [ask(context={"account": name}) for name in "aba"] == [
        "Reply 1.",
        "Reply 2.",
        "Reply 1.",
    ]


def test_a_misspelt_key_is_refused():
    with pytest.raises(ValueError, match="acount"):
        own_graph(ResponseCache(":memory:"), state_keys=["acount"])(account="a")


def test_a_reply_that_rests_on_a_person_s_answer_is_not_stored():
    cache = ResponseCache(":memory:")
    graph = own_graph(cache, lambda state: interrupt("Which?")).builder.compile(InMemorySaver())
    say(graph, thread("a"))
    assert say(graph, thread("a"), given=Command(resume="Savings")) == "Reply 1."
    assert cache.entries() == []


@pytest.mark.parametrize("saver", [InMemorySaver, lambda: PurgingCheckpointer(InMemorySaver())])
def test_a_removed_turn_is_not_served_when_the_same_run_asks_again(saver):
    cache, config = ResponseCache(":memory:"), {"configurable": {"thread_id": "1"}}
    agent = build_agent(numbering(), max_input_tokens=8000, cache=cache, checkpointer=saver())
    turn = agent.invoke({"messages": "Why?"}, config)["messages"]
    again = {"messages": [*(RemoveMessage(m.id) for m in turn), HumanMessage("Why?")]}
    assert agent.invoke(again, config, durability="exit")["messages"][-1].text == "Reply 2."
    assert "Reply 1." not in [entry.answer for entry in cache.entries()]


def test_a_graph_of_your_own_is_keyed_on_its_configurable():
    def answer(state, config):
        return {"messages": [AIMessage(str(config["configurable"]["tenant"].int))]}

    lookup = CacheLookup(ResponseCache(":memory:"), numbering())
    builder = StateGraph(MessagesState).add_node("lookup", lookup).add_edge(START, "lookup")
    builder.add_sequence([answer, ("store", CacheStore(lookup))])
    graph = builder.add_conditional_edges("lookup", lookup.hit, {True: END, False: "answer"})
    graph, states = graph.compile(InMemorySaver()), []
    for thread, tenant in enumerate([1, 2, 2]):
        settings = {
            "thread_id": thread,
            "tenant": UUID(int=tenant),
            "x-request-id": thread,
            "db": object(),
        }
        states.append(graph.invoke({"messages": "Hello"}, {"configurable": settings}))
    assert [state["messages"][-1].text for state in states] == ["1", "2", "2"]
    assert list(map(lookup.hit, states)) == [False, False, True]


@pytest.mark.parametrize("is_first", [True, False])
def test_a_reply_that_a_hook_masks_is_not_stored(is_first):
    model = ScriptedModel(script=lambda prompt: prompt[-1].text.replace(" at ", "@"))
    cache = ResponseCache(":memory:")
    both = [ContextMiddleware(8000, cache=cache), PIIMiddleware("email", apply_to_output=True)]
    agent = create_agent(model, middleware=both if is_first else both[::-1])
    for question in ("Mail ann at example.com", "Hello"):
        agent.invoke({"messages": question})
    assert [entry.answer for entry in cache.entries()] == ["Hello"]
