import asyncio

import pytest
from blockbuster import blockbuster_ctx
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from lg_context import (
    Budget,
    ClearToolResults,
    ContextMiddleware,
    PurgingCheckpointer,
    Recall,
    Trim,
    build_agent,
    model_input,
    recall_tool,
)
from lg_context.search.index import index_for
from lg_context.window.quotes import HEADING
from tests.searching import Topics
from tests.support import (
    THREAD,
    assert_valid,
    chat,
    events,
    new_id,
    pipeline,
    reply,
    scripted,
    send,
    step,
    steps,
    text_of,
    user,
    words,
)

FACT, QUESTION = "The locker code is zebra nine.", "What is the locker code?"


@tool
def search(q: str) -> str:
    """Search."""
    return words(30)


def agent(model, tools=(), size=2000, kind="agent", checkpointer=None, **options):
    saver = checkpointer or InMemorySaver()
    if kind == "agent":
        return build_agent(model, tools, None, size, checkpointer=saver, **options)
    managed = [ContextMiddleware(size, **options)]
    return create_agent(model, tools, middleware=managed, checkpointer=saver)


def long_chat(*planted, turns=40):
    """The fact is in a reply, since the user's own words would stay in the prompt anyway."""
    return [*chat(5), *(planted or [user("Look it up."), reply(FACT, id="fact")]), *chat(turns)]


def quoted(prompt):
    assert_valid(prompt)
    return "".join(m.text for m in prompt if m.type == "human" and m.text.startswith(HEADING))


def quoted_for(question, messages, **options):
    send(agent(model := scripted(), **options), [*messages, user(question)])
    return quoted(model.prompts[-1])


def calling(name, times=1, **args):
    """A model that makes this call so many times, and then answers."""
    left = iter(range(times))

    def script(prompt):
        calls = [{"name": name, "args": args, "id": new_id()}]
        return "Done." if next(left, None) is None else AIMessage("", tool_calls=calls)

    return scripted(script)


@pytest.mark.parametrize("kind", ["agent", "middleware"])
@pytest.mark.parametrize("how", ["sync", "async", "stream"])
def test_an_old_message_is_quoted_just_before_the_request(kind, how):
    model = scripted()
    state = send(agent(model, kind=kind), [*long_chat(), user(QUESTION)], how)
    prompt = model.prompts[-1]
    assert f"Assistant: {FACT}" in quoted(prompt[-3:])
    assert prompt[-1].text == QUESTION
    assert Budget(2000).count(prompt) <= 2000
    assert HEADING not in text_of(state["messages"])
    assert "zebra" not in str(state["lg_context"]["recalled"])


def test_an_answer_comes_back_with_its_question():
    planted = user("Which dentist do you suggest?"), reply("Dr. Okafor.")
    assert "Okafor" in quoted_for("Who was the dentist?", long_chat(*planted))


def test_chinese_is_recalled():
    talk = [
        m for n in range(90) for m in (user(f"第{n}个景点好玩吗？"), reply("风景不错，门票不贵。"))
    ]
    planted = [user("查一下。"), reply("你女儿对花生过敏。")]
    assert "花生" in quoted_for("我女儿对什么过敏？", [*planted, *talk])


def test_embeddings_find_what_shares_no_word():
    messages = long_chat(user("Look it up."), reply("The beagle is Rex."))
    assert not quoted_for("Name my pet.", messages)
    assert "Rex" in quoted_for("Name my pet.", messages, embeddings=Topics())


@pytest.mark.parametrize("embeddings", [None, Topics])
@pytest.mark.parametrize("request_", ["yes, thanks", "好的，谢谢", "Is rain likely in Peru?"])
def test_nothing_is_quoted_when_nothing_bears_on_the_request(request_, embeddings):
    messages = chat(45)
    assert not quoted_for(request_, messages, embeddings=embeddings and embeddings())


def test_nothing_is_quoted_when_the_prompt_matches_as_well():
    recent = user("And today?"), reply("The locker code is now otter two.")
    assert not quoted_for("Write this locker code down.", [*long_chat(), *recent])


def test_a_follow_up_and_a_repeated_question_keep_their_quotes():
    graph = agent(model := scripted("I see."))
    send(graph, [*long_chat(), user(QUESTION)])
    for request in ("Are you sure?", QUESTION):
        send(graph, request)
        assert FACT in quoted(model.prompts[-1])


def test_quotes_stay_put_through_a_tool_loop_and_go_with_their_request():
    model = calling("search", 3, q="x")
    graph = agent(model, [search], 4000)
    found = events(graph, [*long_chat(turns=60), user(QUESTION)])
    assert [event["action"] for event in found].count("recalled") == 1
    assert FACT in quoted(model.prompts[0])
    for earlier, later in zip(model.prompts, model.prompts[1:], strict=False):
        assert later[: len(earlier)] == earlier
    state = send(graph, "thanks")
    assert not quoted(model.prompts[-1])
    assert state["lg_context"]["edited"] == state["messages"][-2].id


def test_quotes_never_make_the_default_agent_trim():
    graph = agent(model := scripted(lambda _: words(40)), size=3000)
    send(graph, [*long_chat(turns=120), user("Hello")])
    found = [e for n in range(30) for e in events(graph, [user(f"What did q{n} say of food?")])]
    assert sum(event["action"] == "recalled" for event in found) > 20
    assert not any(event["node"] == "trim" for event in found)
    assert max(map(Budget(3000).count, model.prompts)) <= 3000


def test_beside_trim_alone_history_gives_way_to_quotes():
    budget, model = Budget(1000), scripted()
    graph = pipeline(Recall(budget), Trim(budget, keep=("fraction", 1.0)), model=model)
    send(graph, [*long_chat(), user("Hello")])
    send(graph, QUESTION)
    assert FACT in quoted(model.prompts[-1])
    assert budget.count(model.prompts[-1]) <= 1000


@pytest.mark.parametrize(("options", "most"), [({}, 3000), ({"max_tokens": 500}, 500)])
def test_quotes_are_bounded_on_a_large_budget(options, most):
    budget, model = Budget(100_000), scripted()
    graph = pipeline(Trim(budget, max_messages=1), Recall(budget, **options), model=model)
    notes = [user(f"Locker {n} is full. {words(20)}") for n in range(1500)]
    send(graph, [*notes, user("Which locker is full?")])
    assert most / 2 < budget.counter.text(quoted(model.prompts[-1])) <= most


def test_a_short_thread_and_a_single_long_task_search_nothing():
    embeddings = Topics()
    graph = agent(scripted(), [search], embeddings=embeddings)
    updates = graph.stream({"messages": [*chat(2), user(QUESTION)]}, THREAD, stream_mode="updates")
    assert [node for update in updates for node in update] == ["model"]
    send(agent(scripted(), [search], embeddings=embeddings), [user("Plan a trip."), *steps(40)])
    assert not embeddings.queries + embeddings.documents


def test_a_cleared_result_is_recalled():
    budget, model = Budget(4000), scripted()
    clear = ClearToolResults(budget, trigger=("tokens", 100), keep=0)
    graph = pipeline(clear, Recall(budget), model=model)
    send(graph, [user("Look."), *step(f"{words(200)} {FACT}"), reply("Seen."), user(QUESTION)])
    assert FACT in quoted(model.prompts[-1])


def test_the_middle_of_a_5_mb_result_is_recalled_and_little_of_it_embedded():
    half = "".join(f"2024 INFO request {n} served from the upstream pool\n" for n in range(48_000))
    messages = [user("Read the log."), *step(f"{half}{FACT}\n{half}"), reply("Read.")]
    assert FACT in quoted_for(QUESTION, messages, embeddings=(embeddings := Topics()))
    assert len(embeddings.documents) < 40


def test_each_of_10_000_messages_is_embedded_at_most_once():
    budget, model, embeddings = Budget(1_000_000), scripted(), Topics()
    nodes = Trim(budget, max_messages=4), Recall(budget, embeddings)
    graph = pipeline(*nodes, model=model, checkpointer=False)
    state = {"messages": [user(FACT), reply("Noted."), *chat(5000, size=3)]}
    for request in ("Where is the map?", QUESTION):
        state = graph.invoke({**state, "messages": [*state["messages"], user(request)]})
    assert FACT in quoted(model.prompts[-1])
    assert 4000 < len(embeddings.documents) == len(set(embeddings.documents))


@pytest.mark.parametrize("how", ["remove", "purge", "text"])
def test_an_erased_message_never_comes_back(how):
    saver, model, embeddings = PurgingCheckpointer(InMemorySaver()), scripted(), Topics()
    graph = agent(model, checkpointer=saver, embeddings=embeddings)
    send(graph, [*long_chat(), user(QUESTION)])
    assert FACT in quoted(model.prompts[-1])
    if how == "remove":
        graph.update_state(THREAD, {"messages": [RemoveMessage(id="fact")]})
    else:
        saver.purge("1", **({"text": "zebra nine"} if how == "text" else {"message_ids": ["fact"]}))
    assert index_for(embeddings).threads.values() == []
    send(graph, QUESTION)
    assert "zebra" not in text_of(model.prompts[-1])


def test_threads_with_the_same_ids_stay_apart():
    model, messages = scripted(), long_chat()
    graph = build_agent(model, max_input_tokens=2000)
    for code in ("zebra", "otter"):
        own = [
            reply(f"The locker code is {code}.", id=m.id) if m.id == "fact" else m for m in messages
        ]
        graph.invoke({"messages": [*own, user(QUESTION, id="question")]})
    assert "otter" in quoted(model.prompts[1])
    assert "zebra" not in text_of(model.prompts[1])


def test_an_edit_under_the_same_id_is_followed_and_a_fork_has_the_old_text():
    graph = agent(model := scripted())
    send(graph, [*long_chat(), user(QUESTION)])
    before = graph.get_state(THREAD).config
    send(graph, [reply("The garage pin is otter two.", id="fact"), user("What is the garage pin?")])
    assert "otter two" in quoted(model.prompts[-1])
    send(graph, QUESTION, config=before)
    assert FACT in quoted(model.prompts[-1])


def test_a_request_edited_under_its_id_is_searched_again():
    graph = agent(model := scripted())
    state = send(graph, [*long_chat(), user("Will it rain?", id="request")])
    send(graph, [RemoveMessage(id=state["messages"][-1].id), user(QUESTION, id="request")])
    assert FACT in quoted(model.prompts[-1])


async def test_failing_embeddings_are_reported_and_keywords_answer():
    embeddings, model = Topics(RuntimeError(FACT)), scripted()
    graph, turn = agent(model, embeddings=embeddings), {"messages": [*long_chat(), user(QUESTION)]}
    found = [e["lg_context"] async for e in graph.astream(turn, THREAD, stream_mode="custom")]
    assert {"node": "recall", "action": "embeddings_failed", "error": "RuntimeError"} in found
    assert FACT in quoted(model.prompts[-1])
    embeddings.error = None
    await graph.ainvoke({"messages": [user(QUESTION)]}, THREAD)
    assert FACT in embeddings.documents


@pytest.mark.parametrize("kind", ["agent", "middleware"])
@pytest.mark.parametrize("how", ["sync", "async"])
def test_the_model_can_search_and_no_copy_is_stored(kind, how):
    model, embeddings = calling("recall", query="locker code"), Topics()
    graph = agent(model, [search], kind=kind, embeddings=embeddings)
    state = send(graph, [*long_chat(), user("Open the gym door for me today.")], how)
    assert FACT in model.prompts[-1][-1].text
    assert "zebra" not in str(state["messages"][-2])
    assert len(embeddings.documents) == len(set(embeddings.documents))


def test_the_tool_says_when_nothing_matches():
    send(agent(model := calling("recall", query="Peru"), [search]), [*long_chat(), user("Go.")])
    assert model.prompts[-1][-1].text.startswith("Nothing")


async def test_nothing_blocks_the_event_loop(monkeypatch):
    from lg_context.search import passages

    def terms(text, real=passages.terms):
        with pytest.raises(RuntimeError, match="no running event loop"):
            asyncio.get_running_loop()
        return real(text)

    monkeypatch.setattr(passages, "terms", terms)
    model = calling("recall", query="locker")
    graph = agent(model, [search], embeddings=Topics())
    with blockbuster_ctx("lg_context"):
        await graph.ainvoke({"messages": [*long_chat(), user(QUESTION)]}, THREAD)
    assert FACT in model.prompts[-1][-1].text


def test_recall_can_be_left_out():
    assert not quoted_for(QUESTION, long_chat(), recall=False)


@pytest.mark.parametrize("options", [{"max_tokens": 0}, {"timeout": 0}, {"embeddings": "x"}])
def test_bad_options_fail_at_construction(options):
    for make in (lambda **given: Recall(Budget(1000), **given), recall_tool):
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            make(**options)


@pytest.mark.parametrize(("most", "found"), [(90, True), (60, False)])
def test_the_search_can_be_held_to_the_latest_messages(most, found):
    graph = agent(model := scripted(), summarize=False, recall={"max_messages": most})
    send(graph, [*long_chat(), user("On.")])
    send(graph, QUESTION)
    assert (FACT in text_of(model.prompts[-1])) is found


@pytest.mark.parametrize("kind", ["agent", "middleware"])
def test_what_trim_is_about_to_drop_is_recalled_on_the_same_call(kind):
    assert FACT in quoted_for(QUESTION, long_chat(), summarize=False, kind=kind)


def test_a_quoted_message_that_an_edit_makes_longer_is_not_cut():
    graph = agent(scripted(), summarize=False)
    state = send(graph, [*long_chat(), user(QUESTION)])
    longer = FACT.replace("nine", "nineteen hundred")
    edited = [reply(longer, id="fact") if m.id == "fact" else m for m in state["messages"][:-1]]
    assert longer in quoted(model_input({**state, "messages": edited}))
