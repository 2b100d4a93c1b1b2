"""How a summary gets written: in the background, from the cache, on request, or as a log."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from lg_context import (
    Budget,
    CallModel,
    ContextMiddleware,
    Prices,
    PurgingCheckpointer,
    Summarize,
    Trim,
    Usage,
    acompact,
    build_agent,
    compact,
    compact_tool,
)
from lg_context.nodes.summarize.background import jobs
from tests.support import (
    THREAD,
    assert_valid,
    chat,
    events,
    new_id,
    pipeline,
    prompt_after,
    reply,
    scripted,
    send,
    step,
    steps,
    text_of,
    user,
    words,
)

SECRET = "kX93_vq7Lm2"
kinds = pytest.mark.parametrize("kind", ["agent", "middleware"])


@tool
def search(q: str) -> str:
    """Search."""
    return words(100)


def agent(model, summarizer, kind="agent", saver=None, tools=(), limit=8000, **options):
    saver = saver or InMemorySaver()
    if kind == "agent":
        return build_agent(
            model, tools, "Be brief.", limit, summarizer, checkpointer=saver, **options
        )
    managed = [ContextMiddleware(limit, summarizer=summarizer, **options)]
    return create_agent(
        model, tools, system_prompt="Be brief.", middleware=managed, checkpointer=saver
    )


class Slow:
    """A summarizer that answers only once it is let go, and repeats the secret if it read it."""

    def __init__(self):
        self.go = threading.Event()
        self.model = scripted(self.answer)

    def answer(self, prompt):
        assert self.go.wait(20)
        return "THE NOTES " + SECRET * (SECRET in text_of(prompt))

    def finish(self):
        self.go.set()
        for job in jobs._jobs.values():
            job.text.result(20)


@pytest.fixture
def slow():
    jobs.clear()
    yield (summarizer := Slow())
    summarizer.go.set()


def nearly_full(budget=Budget(8000)):  # noqa: B008
    """A chat that is due a summary by default, and still has room for a few turns."""
    messages = [user("Look it up."), reply(f"The code is {SECRET}.", id="secret")]
    while budget.count(messages) < 6500:
        messages += user(words(5)), reply(words(200))
    return [*messages, user("On.")]


@kinds
@pytest.mark.parametrize("how", ["sync", "async", "stream"])
def test_no_turn_waits_for_an_optional_summary(slow, kind, how):
    graph = agent(model := scripted(), slow.model, kind)
    for turn in (nearly_full(), "Two.", "Three."):
        send(graph, turn, how)
        assert "THE NOTES" not in text_of(model.prompts[-1])
    slow.finish()
    state = send(graph, "Four.", how)
    assert "THE NOTES" in text_of(prompt := model.prompts[-1])
    assert [m.text for m in prompt[-5::2]] == ["Two.", "Three.", "Four."]
    assert Budget(1).count(prompt) < 3000
    assert len(slow.model.prompts) == Usage.of(state).summarizer_calls == 1


async def test_a_summarizer_with_no_sync_form_works_in_the_background():
    async def write(prompt):
        await go.wait()
        return AIMessage("THE NOTES")

    jobs.clear()
    go, graph = asyncio.Event(), agent(model := scripted(), RunnableLambda(write))
    await graph.ainvoke({"messages": nearly_full()}, THREAD)
    go.set()
    await asyncio.wrap_future(jobs._jobs.values()[0].text)
    await graph.ainvoke({"messages": [user("Two.")]}, THREAD)
    assert ["THE NOTES" in text_of(prompt) for prompt in model.prompts] == [False, True]


@pytest.mark.parametrize("how", ["sync", "async"])
def test_a_prompt_over_budget_waits_for_the_summary_under_way(slow, how):
    graph = agent(model := scripted(), slow.model)
    send(graph, nearly_full(), how)
    threading.Timer(0.2, slow.go.set).start()
    send(graph, words(2000), how)
    assert "THE NOTES" in text_of(model.prompts[-1])
    assert len(slow.model.prompts) == 1


@pytest.mark.parametrize("options", [{"background": False}, {"trigger": ("tokens", 5000)}])
def test_the_turn_waits_if_it_is_told_to(slow, options):
    graph = agent(model := scripted(), slow.model, summarize=options)
    threading.Timer(0.2, slow.go.set).start()
    found = events(graph, [*chat(30, 20), *nearly_full()[:-9], user("On.")])
    assert "THE NOTES" in text_of(model.prompts[-1])
    started = next(event for event in found if event["action"] == "started")
    assert (started["node"], started["background"]) == ("summarize", False)


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("by", ["this process", "another"])
@pytest.mark.parametrize("how", ["remove", "purge", "text", "edit"])
def test_a_summary_whose_source_went_meanwhile_is_dropped(
    slow, how, by, finished, tmp_path, monkeypatch
):
    with closing(sqlite3.connect(tmp_path / "db", check_same_thread=False)) as connection:
        saver = PurgingCheckpointer(SqliteSaver(connection), erase_superseded=True)
        graph = agent(model := scripted(), slow.model, saver=saver)
        send(graph, nearly_full())
        if finished:
            slow.finish()
        if by == "another":  # Then only the summary's checksum can tell.
            monkeypatch.setattr(jobs, "thread_erased", lambda thread_id: None)
        if how in ("remove", "edit"):
            change = RemoveMessage(id="secret") if how == "remove" else reply("No.", id="secret")
            graph.update_state(THREAD, {"messages": [change]})
        else:
            saver.purge("1", **({"text": SECRET} if how == "text" else {"message_ids": ["secret"]}))
        assert by == "another" or not jobs._jobs.values()
        for _ in range(3):
            slow.finish()
            send(graph, "More.")
            assert SECRET not in text_of(model.prompts[-1])
        assert "THE NOTES" in text_of(model.prompts[-1])
        assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_a_summary_that_was_lost_with_its_process_is_written_again(slow):
    graph = agent(model := scripted(), slow.model)
    messages = nearly_full()
    send(graph, messages)
    jobs.clear()
    send(graph, "Two.")
    assert all(message in model.prompts[-1] for message in messages)
    slow.finish()
    send(graph, "Three.")
    assert "THE NOTES" in text_of(model.prompts[-1])


def test_a_process_for_each_turn_does_not_start_a_summary_on_each(slow):
    graph = agent(scripted(), slow.model)
    found = events(graph, nearly_full())
    for _ in range(15):
        jobs.clear()
        found += events(graph, [user("More.")])
    assert 2 <= [event["action"] for event in found].count("started") <= 5


@pytest.mark.parametrize(
    "run", ["graph.invoke(turn, THREAD)", "asyncio.run(graph.ainvoke(turn, THREAD))"]
)
def test_the_process_exits_without_waiting_for_a_summary(run):
    program = f"""
import asyncio, time
from tests.nodes.test_summarizer import THREAD, agent, jobs, nearly_full, scripted
graph, turn = agent(scripted(), scripted(lambda _: time.sleep(600))), {{"messages": nearly_full()}}
{run}
assert not jobs._jobs.values()[0].text.done()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


UNUSABLE = {
    "EmptyReply": [
        AIMessage(" "),
        AIMessage("<think>The user wants"),
        AIMessage("<think>A</think>"),
    ],
    "CutOffReply": [
        AIMessage("The user wa", response_metadata={"finish_reason": "length"}),
        AIMessage("The user wa", response_metadata={"stop_reason": "max_tokens"}),
        AIMessage("The user wa", response_metadata={"finish_reason": "MAX_TOKENS"}),
    ],
    "RefusedReply": [
        AIMessage("I'm sorry, but I can't help with that."),
        AIMessage("As an AI, I cannot summarize this content."),
        AIMessage("I can't share that information."),
        AIMessage("Lo siento, no puedo ayudar con eso."),
        AIMessage("申し訳ありませんが、お手伝いできません。"),
        AIMessage("抱歉，我无法总结这段对话。"),
        AIMessage("No.", additional_kwargs={"refusal": "No."}),
        AIMessage("The", response_metadata={"stop_reason": "refusal"}),
        AIMessage("The", response_metadata={"finish_reason": "content_filter"}),
    ],
}


@pytest.mark.parametrize(("error", "bad"), [(k, m) for k, some in UNUSABLE.items() for m in some])
def test_an_unusable_summary_is_a_failure_and_replaces_nothing(error, bad):
    answers = iter(["GOOD NOTES", bad, bad])
    budget, model = Budget(4000), scripted()
    node = Summarize(scripted(lambda _: next(answers)), budget, trigger=("messages", 30))
    graph = pipeline(node, Trim(budget), model=model)
    send(graph, [*chat(16, 20), user("One.")])
    later = [*chat(16, 20), user("Two.")]
    assert {"node": "summarize", "action": "failed", "error": error} in events(graph, later)
    assert all(message in model.prompts[-1] for message in later)
    send(graph, [user("Go."), *steps(30)])
    assert "GOOD NOTES\n\nLog, oldest first:" in text_of(model.prompts[-1])
    assert Budget(1).count(model.prompts[-1]) <= 4000


@pytest.mark.parametrize("text", ["<think>Hmm.</think>\nTHE NOTES", "Hmm.\n</think>THE NOTES"])
def test_inline_reasoning_is_stripped(text):
    prompt = prompt_after([Summarize(scripted(text), Budget(1200))], [*chat(20), user("Now?")])
    assert "instruction.]\nTHE NOTES" in text_of(prompt)
    assert "Hmm" not in text_of(prompt)


@pytest.mark.parametrize("model", [False, True])
def test_a_summary_is_rebuilt_when_a_source_is_edited(model):
    summarizer = scripted(lambda p: "ZX-99120" if "ZX-99120" in text_of(p) else "QB-40417")
    graph = agent(answerer := scripted(), summarizer if model else None, limit=2000, recall=False)
    send(graph, [user("Order it."), reply("I chose ZX-99120.", id="r"), *chat(30), user("On.")])
    assert "ZX-99120" in text_of(answerer.prompts[-1])
    state = send(graph, [reply("I chose QB-40417.", id="r"), user("And?")])
    assert "QB-40417" in text_of(answerer.prompts[-1])
    assert "ZX-99120" not in repr(state)
    assert Usage.of(send(graph, "More?")).summaries == Usage.of(state).summaries


@pytest.mark.parametrize("how", ["sync", "async"])
def test_chunks_are_summarized_side_by_side_and_joined_in_order(how):
    def note(prompt):
        if len(summarizer.prompts) <= 3:
            three.wait(20)
        return next(
            word for word in prompt[0].text.split() if word[1:].isdigit() and word[0] in "qa"
        )

    three, summarizer, model = threading.Barrier(3), scripted(note), scripted()
    send(
        pipeline(Summarize(summarizer, Budget(4000), chunk_tokens=900), model=model),
        [*chat(60), user("?")],
        how,
    )
    notes = next(m.text for m in model.prompts[0] if "Summary of" in m.text).split("\n\n")[0]
    numbers = [int(note[1:]) for note in notes.splitlines()[1:]]
    assert len(numbers) > 3
    assert numbers == sorted(numbers)


@kinds
def test_the_agents_own_model_reads_the_conversation_from_the_cached_prefix(kind):
    model = scripted(lambda prompt: "THE NOTES" if "notes alone" in prompt[-1].text else "OK.")
    graph = agent(model, model, kind, tools=[search], summarize={"trigger": ("tokens", 3000)})
    send(graph, [user("Go."), *steps(15)])
    state = send(graph, [user("On."), *steps(15)])
    before, asked, after = model.prompts
    assert_valid(asked)
    assert asked[: len(before)] == before
    assert model.offered[1] == model.offered[0]
    assert "result3" not in asked[-1].text
    assert "THE NOTES" in text_of(after)
    assert Usage.of(state).summarizer_cached_tokens > 2000 > Usage.of(state).summarizer_input_tokens


def test_an_own_model_that_calls_a_tool_instead_is_given_the_plain_text():
    def script(prompt):
        if "notes alone" not in prompt[-1].text:
            return "OK."
        call = {"name": "search", "args": {"q": "x"}, "id": new_id()}
        return "THE NOTES" if len(prompt) == 1 else AIMessage("Let me look.", tool_calls=[call])

    model = scripted(script)
    graph = agent(model, model, tools=[search], summarize={"trigger": ("tokens", 3000)})
    send(graph, [user("Go."), *steps(30)])
    assert "THE NOTES" in text_of(model.prompts[-1])


def test_a_summary_from_the_prefix_is_erased_with_a_pinned_message_that_it_saw():
    model = scripted(lambda prompt: SECRET * (SECRET in text_of(prompt)) or "Nothing.")
    budget = Budget(4000, model=model, keep_first=1)
    node = Summarize(model, budget, trigger=("tokens", 2000))
    graph = pipeline(node, checkpointer=(saver := PurgingCheckpointer(InMemorySaver())))
    assert SECRET in str(
        send(graph, [user(SECRET, id="first"), *chat(30), user("?")])["lg_context"]
    )
    saver.purge("1", message_ids=["first"])
    assert SECRET not in repr(list(saver.list(THREAD)))


def test_a_dearer_summarizer_is_called_less_often():
    def summaries(prices):
        budget, summarizer = Budget(32_000), scripted("Notes.")
        node = Summarize(summarizer, budget, background=False, prices=prices)
        graph = pipeline(
            node, CallModel(scripted(lambda _: words(400)), budget), checkpointer=False
        )
        state = {"messages": []}
        for _ in range(130):
            state = graph.invoke({**state, "messages": [*state["messages"], user("On.")]})
        return len(summarizer.prompts)

    assert summaries(Prices(summarizer_input=3, summarizer_output=15)) < summaries(Prices())


def test_with_no_model_the_summary_is_a_log_of_what_was_done_and_how_it_ended():
    failed = step("Traceback\n  File x\nKeyError: 'port'", name="bash", args={"command": "make"})
    failed[1].status = "error"
    passed = step(
        "collecting\n...\n12 passed", name="bash", args={"command": "pytest"}, text="Fixed."
    )
    node = Summarize(None, Budget(8000), trigger=("messages", 5), keep=("messages", 2))
    prompt = prompt_after([node], [user("Build it."), *failed, *passed, *step("ok")])
    assert prompt[2].text.splitlines()[1:5] == [
        "Log, oldest first:",
        "- bash(make) failed: KeyError: 'port'",
        "- Assistant: Fixed.",
        "- bash(pytest) gave: collecting … 12 passed",
    ]


def test_a_full_log_keeps_its_latest_entries_and_counts_the_rest():
    graph = agent(model := scripted(), None, limit=2000)
    for turn in range(8):
        calls = (step(words(100), args={"q": f"n{12 * turn + n}"}) for n in range(12))
        send(graph, [user("Go."), *(message for made in calls for message in made)])
    log = next(m.text for m in model.prompts[-1] if "Log, oldest" in m.text).split("\n\n")[0]
    gap, *lines = (line for line in log.splitlines()[2:] if "Assistant" not in line)
    numbers = [int(line.split("(n")[1].split(")")[0]) for line in lines]
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    assert 0 <= int(gap[1:].split()[0]) - numbers[0] <= 8


@kinds
@pytest.mark.parametrize("how", ["sync", "async"])
def test_compact_summarizes_a_thread_now(kind, how):
    summarizer = scripted("THE NOTES")
    graph = agent(model := scripted(), summarizer, kind, tools=[search])
    messages = send(graph, [user("Use tabs."), *steps(10), reply("Done."), user("On.")])["messages"]
    arguments = graph, THREAD, "the budget {x}"
    freed = compact(*arguments) if how == "sync" else asyncio.run(acompact(*arguments))
    assert freed > 800
    assert "the budget {x}" in summarizer.prompts[0][-1].text
    assert (graph.get_state(THREAD).next, len(model.prompts)) == ((), 1)
    assert compact(graph, THREAD) == 0
    assert send(graph, "Next.")["messages"][:-2] == messages
    assert all(text in text_of(model.prompts[-1]) for text in ("THE NOTES", "Use tabs."))
    assert not any(message.type == "tool" for message in model.prompts[-1])


@pytest.mark.parametrize("persist", [False, True])
def test_compact_works_on_a_graph_of_your_own(persist):
    node = Summarize(scripted("THE NOTES"), Budget(8000), persist=persist)
    graph = pipeline(node, model=(model := scripted()), persist=persist)
    send(graph, [*chat(10), user("On.")])
    compact(graph, THREAD)
    assert graph.get_state(THREAD).next == ()
    assert len(send(graph, "Next.")["messages"]) < (10 if persist else 25)
    assert "THE NOTES" in text_of(model.prompts[-1])


def test_compact_leaves_a_finished_thread_finished():
    direct = search.model_copy(update={"return_direct": True})
    model = scripted(lambda _: step("")[0])
    graph = agent(model, scripted("NOTES"), "middleware", tools=[direct])
    send(graph, [*chat(6, 100), user("Look.")])
    assert compact(graph, THREAD) > 0
    assert graph.get_state(THREAD).next == ()


def test_compact_says_why_it_cannot():
    budget = Budget(8000)
    graph = pipeline(Summarize(scripted(""), budget), model=scripted())
    with pytest.raises(ValueError, match="no messages"):
        compact(graph, THREAD)
    state = send(graph, [*chat(10), user("On.")])
    with pytest.raises(RuntimeError, match="EmptyReply"):
        compact(graph, THREAD)
    assert graph.get_state(THREAD).values == state
    graph.invoke({"messages": [user("Wait.")]}, THREAD, interrupt_before=["model"])
    with pytest.raises(ValueError, match="paused"):
        compact(graph, THREAD)
    with pytest.raises(ValueError, match="Summarize node"):
        compact(pipeline(Trim(budget)), THREAD)


@kinds
def test_the_model_can_ask_for_a_summary(kind):
    call = {"name": "compact_context", "args": {"focus": "the open bug"}, "id": new_id()}
    answers = iter([AIMessage("", tool_calls=[call]), "Done.", "Done."])
    model, summarizer = scripted(lambda _: next(answers)), scripted("THE NOTES")
    graph = agent(model, summarizer, kind, tools=[search, compact_tool()])
    send(graph, [user("Go."), *steps(10)])
    send(graph, "Thanks.")
    assert "THE NOTES" in text_of(model.prompts[1])
    assert [m.name for m in model.prompts[1] if m.type == "tool"] == ["compact_context"]
    (asked,) = summarizer.prompts
    assert "the open bug" in asked[-1].text
