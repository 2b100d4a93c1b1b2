import asyncio
import logging
import threading
from dataclasses import dataclass, field
from typing import Annotated

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import RemoveMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from pydantic import BaseModel

from lg_context import (
    Budget,
    CallModel,
    ContextState,
    PurgingCheckpointer,
    Summarize,
    Trim,
    Usage,
    build_agent,
    model_input,
)
from lg_context.messages.kinds import replaced_ids
from lg_context.window.plan import merge
from tests.support import (
    THREAD,
    assert_alternates,
    chat,
    events,
    pipeline,
    prompt_after,
    reply,
    scripted,
    send,
    steps,
    text_of,
    user,
    words,
)

both_modes = pytest.mark.parametrize("persist", [False, True])


def graph_of(summarizer, limit=1200, persist=False, checkpointer=None, **options):
    budget, model = Budget(limit), scripted(lambda _: words(30))
    nodes = Summarize(summarizer, budget, persist=persist, **options), Trim(budget, persist=persist)
    return pipeline(*nodes, model=model, persist=persist, checkpointer=checkpointer), model


def fail(prompt):
    raise RuntimeError(f"The provider refused: {prompt[0].text[-80:]}")


@both_modes
@pytest.mark.parametrize("how", ["sync", "async", "stream"])
def test_old_turns_become_a_summary_and_recent_ones_stay(persist, how):
    graph, model = graph_of(scripted("THE NOTES"), persist=persist)
    messages = [*chat(20), user("Now?")]
    state = send(graph, messages, how)
    assert "THE NOTES" in text_of(model.prompts[0])
    assert model.prompts[0][-4:] == messages[-4:]
    assert_alternates(model.prompts[0])
    assert state["messages"][:-1] == (model.prompts[0] if persist else messages)


@both_modes
def test_all_that_is_replaced_is_read_in_chunks_that_fit_the_summarizer(persist):
    summarizer = scripted("notes", profile={"max_input_tokens": 1000})
    graph, model = graph_of(summarizer, persist=persist)
    messages = [user(f"START {words(3000)} END"), reply("Read."), *chat(90), user("Now?")]
    send(graph, messages)
    read = "\n".join(map(text_of, summarizer.prompts))
    assert all(message.text in read or message in model.prompts[0] for message in messages[1:])
    assert "START" in read
    assert "END" in read
    assert max(map(Budget(1).count, summarizer.prompts)) <= 1000


def test_a_summarizer_that_finds_its_input_too_long_gets_smaller_chunks():
    def picky(prompt):
        if len(prompt[0].text) > 3000:
            raise ContextOverflowError("too long")
        accepted.append(prompt[0].text)
        return "notes"

    accepted, messages = [], [*chat(40), user("Now?")]
    graph, model = graph_of(scripted(picky), limit=3000)
    send(graph, messages)
    assert all(m.text in "".join(accepted) or m in model.prompts[0] for m in messages)


@both_modes
def test_each_summary_carries_the_one_before(persist):
    summarizer = scripted(lambda _: f"NOTES-{len(summarizer.prompts)}")
    graph, model = graph_of(summarizer, persist=persist)
    for _ in range(40):
        send(graph, words(40))
    count = len(summarizer.prompts)
    assert count >= 2
    assert f"NOTES-{count - 1}" in text_of(summarizer.prompts[-1])
    assert text_of(model.prompts[-1]).count("Summary of earlier") == 1


def test_a_summary_that_outgrows_its_share_is_folded():
    graph, model = graph_of(
        scripted(lambda _: "\n".join(words(9) for _ in range(300))), ledger_tokens=0
    )
    send(graph, [*chat(30), user("Now?")])
    assert 50 < Budget(1).count(model.prompts[0][:1]) < 300


@both_modes
def test_kept_messages_near_the_trigger_do_not_cause_a_summary_on_every_turn(persist):
    summarizer = scripted("notes")
    sizes = {"trigger": ("tokens", 1000), "keep": ("tokens", 950)}
    graph, _ = graph_of(summarizer, 8000, persist, **sizes)
    for _ in range(50):
        send(graph, words(30))
    assert 2 <= len(summarizer.prompts) <= 10


@pytest.mark.parametrize(
    ("trigger", "fires"),
    [
        (("messages", 21), True),
        (("messages", 22), False),
        (("tokens", 500), True),
        (("fraction", 0.05), True),
        (("fraction", 0.5), False),
        ([("tokens", 9000), ("messages", 10)], True),
        ({"tokens": 9000, "messages": 10}, False),
        ([{"tokens": 500, "messages": 10}, ("fraction", 1.0)], True),
    ],
)
def test_a_list_of_triggers_means_any_and_a_dict_all(trigger, fires):
    node = Summarize(scripted("notes"), Budget(10_000), trigger=trigger, keep=("messages", 4))
    messages = [*chat(10), user("Now?")]
    prompt = prompt_after([node], messages)
    assert [m for m in prompt if m in messages] == (messages[-4:] if fires else messages)


@both_modes
def test_neither_the_summarizer_nor_its_summary_streams_as_a_reply(persist):
    graph, _ = graph_of(scripted("THE NOTES"), persist=persist)
    turn = {"messages": [*chat(20), user("Now?")]}
    streamed = list(graph.stream(turn, THREAD, stream_mode="messages"))
    assert {source["langgraph_node"] for message, source in streamed if message.text} == {"model"}


@both_modes
@pytest.mark.parametrize("how", ["sync", "async"])
@pytest.mark.parametrize("script", [fail, "", "hang"])
def test_a_failed_summarizer_gives_way_to_extraction_and_is_reported(persist, how, script, caplog):
    release = threading.Event()
    summarizer = scripted(script)
    if script == "hang":

        async def hang(_):
            await asyncio.sleep(30)

        summarizer = RunnableLambda(lambda _: release.wait(30), hang)
    graph, model = graph_of(summarizer, persist=persist, timeout=0.2)
    fact = "My sister Ottilie is allergic to walnuts."
    with caplog.at_level(logging.INFO, "lg_context"):
        send(graph, [user(fact), reply("Noted."), *chat(20), user("Now?")], how)
    release.set()
    assert fact in model.prompts[0][0].text
    assert Budget(1).count(model.prompts[0]) <= 1200
    assert "summarize: failed" in caplog.text
    assert "trip" not in caplog.text


def test_nothing_is_deleted_for_a_failed_summary_while_the_prompt_still_fits():
    graph, _ = graph_of(scripted(fail), 8000, True, trigger=("messages", 6), keep=("messages", 2))
    messages = [*chat(10), user("Now?")]
    assert [event["action"] for event in events(graph, messages)] == ["started", "failed"]
    assert graph.get_state(THREAD).values["messages"][:-1] == messages


def test_tool_blocks_reach_the_summarizer_as_plain_text():
    summarizer = scripted("notes")
    graph, _ = graph_of(summarizer, prompt='Answer as {"notes": …}\n{messages}')
    send(graph, [user("Go."), *steps(15, args={"city": "北京"})])
    (sent,) = next(prompt for prompt in summarizer.prompts if "result0" in text_of(prompt))
    assert sent.type == "human"
    assert sent.content.startswith('Answer as {"notes": …}')
    assert 'called search with {"city": "北京"}' in sent.content
    assert "Tool (search): result0" in sent.content


@pytest.mark.parametrize(
    "fact",
    [
        "We chose Postgres because the audit team needs row-level security.",
        "我对花生过敏，所以不要推荐川菜馆。",
    ],
)
def test_a_log_keeps_a_decision_through_many_compactions(fact):
    graph, model = graph_of(None)
    send(graph, fact)
    for _ in range(60):
        state = send(graph, words(40))
    assert Usage.of(state).summaries > 3
    assert fact in model.prompts[-1][0].text


@pytest.mark.parametrize("saver", [InMemorySaver, lambda: PurgingCheckpointer(InMemorySaver())])
@pytest.mark.parametrize("at", [0, -1])
def test_the_summary_is_rebuilt_without_a_removed_source(saver, at):
    graph, model = graph_of(None, checkpointer=saver())
    fact = user("My order is ZX-99120.")
    secrets = [user("My key is sk_live_4471."), reply("I have your key sk_live_4471.")]
    send(graph, [fact, reply("OK."), *secrets, *chat(20), user("Now?")])
    assert "sk_live_4471" in text_of(model.prompts[-1])
    cut = graph.get_state(THREAD).values["lg_context"]["cut"]
    removed = [message.id for message in secrets] + ([cut] if at else [])
    graph.update_state(THREAD, {"messages": [RemoveMessage(id=id_) for id_ in removed]})
    assert "sk_live_4471" not in text_of(model_input(graph.get_state(THREAD).values))
    state = send(graph, "And now?")
    assert "sk_live_4471" not in repr(state)
    assert "ZX-99120" in model.prompts[-1][0].text


def test_a_stored_summary_declares_all_that_it_replaces_and_outlives_them():
    graph, model = graph_of(None, persist=True, checkpointer=PurgingCheckpointer(InMemorySaver()))
    first = user("My order is ZX-99120.")
    send(graph, [first])
    for _ in range(40):
        state = send(graph, words(40))
    assert first.id in replaced_ids(state["messages"][0])
    assert "ZX-99120" in model.prompts[-1][0].text
    history = graph.get_state_history(THREAD)
    assert not any(first in snapshot.values.get("messages", ()) for snapshot in history)


def nested(parent_state, checkpointer, persist=False):
    budget, summarizer = Budget(1200), scripted("THE NOTES")
    inner = StateGraph(MessagesState if persist else ContextState)
    model = CallModel(scripted(lambda _: words(30)), budget)
    inner.add_sequence([Summarize(summarizer, budget, persist=persist), model])
    inner.add_edge(START, "summarize")
    outer = StateGraph(parent_state).add_node("agent", inner.compile(checkpointer=checkpointer))
    return outer.add_edge(START, "agent").compile(checkpointer=InMemorySaver()), summarizer


@pytest.mark.parametrize(
    "set_up", [(ContextState, None), (MessagesState, True), (MessagesState, None)]
)
def test_a_subgraph_keeps_its_summary_between_turns_and_out_of_the_chat(set_up):
    graph, summarizer = nested(*set_up)
    for _ in range(30):
        state = send(graph, words(40))
    assert 1 <= len(summarizer.prompts) <= 10
    assert len(state["messages"]) == 60
    assert "THE NOTES" not in text_of(state["messages"])


def test_a_subgraph_may_not_rewrite_its_parents_chat():
    with pytest.raises(ValueError, match="parent's chat"):
        send(nested(MessagesState, True, persist=True)[0], "Hi.")


def test_a_subgraph_may_summarize_its_own_turn_or_messages_that_are_not_its_parents():
    graph, summarizer = nested(MessagesState, None)
    send(graph, [user("Go."), *steps(20)])
    assert summarizer.prompts
    helper = build_agent(model := scripted(), max_input_tokens=1200)
    node = RunnableLambda(lambda _: helper.invoke({"messages": [*chat(20), user("?")]}), name="ask")
    send(pipeline(node), "Hi.")
    assert "Summary of" in text_of(model.prompts[0])


@dataclass
class DataState:
    chat: Annotated[list, add_messages]
    lg_context: Annotated[dict, merge] = field(default_factory=dict)


class ModelState(BaseModel):
    chat: Annotated[list, add_messages]
    lg_context: Annotated[dict, merge] = {}


@pytest.mark.parametrize("state", [DataState, ModelState])
def test_other_kinds_of_state_and_other_channel_names_work(state):
    budget, model = Budget(1200), scripted()
    summarize = Summarize(scripted("THE NOTES"), budget, messages_key="chat")
    graph = pipeline(summarize, CallModel(model, budget, messages_key="chat"), state=state)
    graph.invoke({"chat": [*chat(20), user("Now?")]}, THREAD)
    assert "THE NOTES" in text_of(model.prompts[0])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prompt": "Summarize."}, "{messages}"),
        ({"trigger": ("fraction", 1.5)}, "at most 1"),
        ({"trigger": ("tokens", 0.5)}, "whole number"),
        ({"trigger": {"words": 5}}, "trigger must be"),
        ({"trigger": []}, "empty"),
        ({"trigger": 3000}, "trigger must be"),
        ({"keep": [("tokens", 5), ("messages", 5)]}, "keep must be"),
        ({"timeout": 0}, "seconds"),
        ({"budget": None, "trigger": ("fraction", 0.8)}, r"Budget\(max_input_tokens="),
        ({"budget": 8000}, "needs a Budget"),
    ],
)
def test_a_bad_option_fails_at_construction(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        Summarize(scripted(), **{"budget": Budget(1000), **options})


def test_a_model_may_be_named_by_a_string(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    assert Summarize("openai:gpt-4o-mini").budget.max_input_tokens == 128_000


def test_a_log_leaves_out_what_every_reply_repeats():
    closing = "Please consult your qualified local advisor before making financial decisions."
    turns = ((user(f"What of fund {n}?"), f"It rose by {n}.{n + 50}% to {n}00.") for n in range(40))
    messages = [m for asked, said in turns for m in (asked, reply(f"{said} {closing}"))]
    prompt = prompt_after([Summarize(None, Budget(1000))], [*messages, user("Now?")])
    assert closing not in prompt[0].text
