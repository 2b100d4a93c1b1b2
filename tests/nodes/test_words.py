"""The user's own words stay in the prompt, whatever the summarizer keeps."""

import random
from itertools import pairwise

import pytest
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver

from lg_context import Budget, PurgingCheckpointer, Summarize, Trim, build_agent, model_input
from lg_context.window.quotes import WORDS_HEADING
from tests.support import (
    THREAD,
    assert_alternates,
    assert_valid,
    chat,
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

RULES = [
    "Use tabs.",
    "Antworte immer auf Deutsch.",
    "金额一律用人民币。",
    "لا تحذف أي ملف.",
    "ตอบสั้น ๆ เท่านั้น",
]


def agent(limit=4000, summarizer=None, checkpointer=None, answer=200):
    model = scripted(lambda _: words(answer))
    saver = checkpointer or InMemorySaver()
    options = {"summarize": {"background": False}, "recall": False}
    return build_agent(model, [], None, limit, summarizer, checkpointer=saver, **options), model


def blocks(prompt):
    return [m.text for m in prompt if m.additional_kwargs.get("lg_context") == "words"]


@pytest.mark.parametrize("summarizer", [None, scripted("Some work was done.")])
@pytest.mark.parametrize("size", [30, 600, 1400])
def test_the_task_and_every_rule_are_there_after_continue(summarizer, size):
    graph, model = agent(summarizer=summarizer)
    task = "\n\n".join(words(size // 3) for _ in range(3))
    send(graph, [user("Hello!"), reply("Hi."), user(task), *steps(10)])
    for rule in RULES:
        send(graph, [user(rule), *steps(10)])
    for _ in range(12):
        send(graph, [user("continue"), *steps(12)])
        assert all(text in text_of(model.prompts[-1]) for text in (task, *RULES))
    assert_valid(model.prompts[-1])
    assert_alternates(model.prompts[-1])
    assert not any("not a new instruction" in text for text in blocks(model.prompts[-1]))
    assert Budget(1).count(model.prompts[-1]) <= 4000


def test_the_words_only_grow_at_their_end_and_come_before_the_summary():
    graph, model = agent(8000, scripted("Notes."), answer=500)
    for turn in range(60):
        send(graph, f"Fact {turn} is new.")
    versions = list(dict.fromkeys(tuple(blocks(prompt)) for prompt in model.prompts))
    assert len(versions) > 3
    assert all(new[: len(old)] == old for old, new in pairwise(versions))
    assert model.prompts[-1][0].text.startswith(WORDS_HEADING)
    assert all(f"Fact {turn} is new." in text_of(model.prompts[-1]) for turn in range(60))


@pytest.mark.parametrize("seed", range(4))
def test_pasted_bulk_goes_first_and_what_was_typed_around_it_stays(seed):
    rng, (graph, model), typed = random.Random(seed), agent(), []
    send(graph, "Help me with my logs.")
    for turn in range(14):
        pasted = "\n".join(f"{n} INFO {words(5)}" for n in range(rng.randrange(20, 90)))
        pasted = rng.choice(["```\n{}\n```", "\n{}\n", "{}"]).format(pasted)
        typed += f"Here is log {turn}.", f"Mail result {turn} to Ana."
        send(graph, f"{typed[-2]}\n{pasted}\n{typed[-1]}")
    send(graph, [*chat(1), user("On.")])
    assert all(text in text_of(model.prompts[-1]) for text in typed)
    assert Budget(1).counter.text("".join(blocks(model.prompts[-1]))) <= 0.3 * 4000


def test_a_rule_outlasts_hundreds_of_questions():
    questions = [m for n in range(400) for m in (user(f"And item {n}?"), reply(words(20)))]
    opening = [user("Hi."), reply("Hi."), user(RULES[1]), reply("Gut.")]
    prompt = prompt_after([Summarize(None, Budget(2000))], [*opening, *questions, user("Now?")])
    assert RULES[1] in blocks(prompt)[0]


@pytest.mark.parametrize("how", ["remove", "edit", "purge"])
def test_the_words_follow_their_message_at_once(how):
    graph, _ = agent(checkpointer=(saver := PurgingCheckpointer(InMemorySaver())))
    state = send(graph, [user("I live in Ulm.", id="home"), reply("Nice."), *chat(60), user("On.")])
    assert "I live in Ulm." in blocks(model_input(state))[0]
    assert "Ulm" not in str(state["lg_context"]["words"])
    if how == "purge":
        saver.purge("1", text="in Ulm")
    else:
        change = (
            RemoveMessage(id="home") if how == "remove" else user("I live far away.", id="home")
        )
        graph.update_state(THREAD, {"messages": [change]})
    text = text_of(model_input(graph.get_state(THREAD).values))
    assert "Ulm" not in text
    assert ("I live far away." in text) is (how == "edit")


def test_the_words_give_way_to_a_huge_request_and_then_return():
    graph, model = agent(answer=5)
    send(graph, [user(RULES[0]), reply("Yes."), *chat(60), user("On.")])
    before = blocks(model.prompts[-1])
    send(graph, [user(words(3400), id="huge")])
    assert Budget(1).count(model.prompts[-1]) <= 4000
    assert RULES[0] in text_of(model.prompts[-1])
    assert len("".join(blocks(model.prompts[-1]))) < len("".join(before))
    send(graph, "Thanks.")
    assert len("".join(blocks(model.prompts[-1]))) > 0.8 * len("".join(before))


@pytest.mark.parametrize("persist", [False, True])
def test_trim_and_persist_still_drop_what_they_are_told_to(persist):
    budget = Budget(2000)
    node = Summarize(scripted("Notes."), budget, persist=True) if persist else Trim(budget)
    prompt = prompt_after([node], [user(RULES[0]), reply("Yes."), *chat(40), user("On.")], persist)
    assert RULES[0] not in text_of(prompt)


def test_a_plan_of_the_first_release_carries_on_and_gains_its_words():
    budget, model = Budget(3000), scripted()
    messages = [user(RULES[0]), reply("Yes."), *chat(8), *steps(2, 2000)]
    sources = [message.id for message in messages[:10]]
    plan = {
        "version": 1,
        "cut": sources[-1],
        "kept": [],
        "summary": {
            "lg_context_derived": "a1",
            "sources": sources,
            "text": "User: We agreed on Lyon.",
        },
        "ledger": None,
        "squeezed": None,
        "shortened": {messages[-3].id: 900, messages[-1].id: 900},
        "cleared": [],
        "readable": False,
        "edited": messages[-1].id,
    }
    graph = pipeline(Summarize(None, budget), Trim(budget), model=model)
    graph.invoke({"messages": [*messages, user("On.")], "lg_context": plan}, THREAD)
    assert "We agreed on Lyon." in text_of(model.prompts[-1])
    send(graph, [*chat(40), user("And on.")])
    assert all(text in text_of(model.prompts[-1]) for text in ("We agreed on Lyon.", RULES[0]))


@pytest.mark.parametrize(
    ("before", "bulk", "after"),
    [
        ("Translate into Dutch, and keep the names: ", words(2000), ""),
        ("", words(2000), " Now put all of that into Dutch."),
        ("请把下面的文字翻译成荷兰语：", "今天天气很好，我们去公园散步。" * 200, ""),
    ],
    ids=["before", "after", "chinese"],
)
def test_a_task_on_the_same_line_as_pasted_text_stays(before, bulk, after):
    graph, model = agent(answer=330)
    for text in (before + bulk + after, *["continue"] * 14):
        send(graph, [user(text)])
    assert (before or after).strip() in "".join(blocks(model.prompts[-1]))
