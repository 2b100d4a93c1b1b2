import pytest
from langchain_core.messages import RemoveMessage, SystemMessage
from langchain_core.runnables import RunnableLambda
from langgraph.graph import MessagesState

from lg_context import Budget, BudgetError, Summarize, Trim, model_input
from tests.support import (
    THREAD,
    assert_alternates,
    chat,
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

both_modes = pytest.mark.parametrize("persist", [False, True])


def ladder(budget, persist, summarize=True):
    trim = Trim(budget, persist=persist)
    return [Summarize(None, budget, persist=persist), trim] if summarize else [trim]


@both_modes
def test_a_prompt_within_budget_is_untouched(persist):
    messages = [SystemMessage("Be brief.", id="s"), *chat(2), user("Next?"), *step("found")]
    assert prompt_after(ladder(Budget(4000), persist), messages, persist) == messages


@both_modes
@pytest.mark.parametrize("summarize", [False, True])
def test_the_request_and_system_message_outlast_forty_tool_calls(persist, summarize):
    budget, system, request = Budget(1500), SystemMessage("Rules.", id="s"), user("Fix the bug.")
    messages = [system, request, *steps(40)]
    prompt = prompt_after(ladder(budget, persist, summarize), messages, persist)
    assert prompt[:2] == [system, request]
    assert prompt[-2:] == messages[-2:]
    assert budget.count(prompt) <= 1500
    assert_alternates(prompt)


@both_modes
@pytest.mark.parametrize("limit", range(500, 900, 70))
def test_a_parallel_call_and_its_results_stay_or_go_together(persist, limit):
    parallel = step(words(60), words(60), words(60))
    messages = [user("Go."), *steps(8), *parallel, *step(words(40))]
    prompt = prompt_after([Trim(Budget(limit), persist=persist)], messages, persist)
    assert len({message in prompt for message in parallel}) == 1


@both_modes
def test_results_that_follow_two_calls_are_put_after_their_own(persist):
    (first, one), (second, two), request = step("one"), step("two"), user("Go.")
    messages = [request, first, second, one, two]
    prompt = prompt_after([Trim(Budget(4000), persist=persist)], messages, persist)
    assert prompt == [request, first, one, second, two]


@both_modes
def test_a_huge_last_result_is_shown_by_its_head_and_tail(persist):
    budget, model, huge = Budget(2000), scripted(), f"HEAD {words(100_000)} TAIL"
    earlier = [*chat(2), user("Read it.")]
    graph = pipeline(*ladder(budget, persist), model=model, persist=persist)
    state = send(graph, [*earlier, *step(huge)])
    shown = model.prompts[0][-1].text
    assert (shown[:4], shown[-4:]) == ("HEAD", "TAIL")
    assert "shortened" in shown
    assert model.prompts[0][:5] == earlier
    assert budget.count(model.prompts[0]) <= 2000
    assert (state["messages"][-2].text == huge) is not persist


@both_modes
def test_a_request_over_budget_fails_with_both_sizes_and_deletes_nothing(persist):
    budget, model = Budget(500), scripted()
    graph = pipeline(*ladder(budget, persist), model=model, persist=persist)
    messages = [SystemMessage("Rules.", id="s"), *chat(3), user(words(900))]
    with pytest.raises(BudgetError, match="the budget allows 500") as caught:
        send(graph, messages)
    assert f"needs {caught.value.needed:,} tokens" in str(caught.value)
    assert caught.value.needed > 900
    assert model.prompts == []
    assert graph.get_state(THREAD).values["messages"] == messages
    send(graph, "A shorter one, then.")
    assert budget.count(model.prompts[0]) <= 500


@both_modes
def test_the_first_message_and_the_last_few_are_kept(persist):
    messages = [*chat(20), user("Now?")]
    trim = Trim(Budget(50_000, keep_first=1), max_messages=5, persist=persist)
    prompt = prompt_after([trim], messages, persist)
    assert [message for message in prompt if message in messages] == [messages[0], *messages[-5:]]
    assert_alternates(prompt)


@both_modes
def test_pinned_messages_outlast_summaries_and_trims(persist):
    budget = Budget(900, keep_first=2, pin=lambda message: "PIN" in message.text)
    first, pinned, model = chat(1), step("PIN this"), scripted()
    graph = pipeline(*ladder(budget, persist), model=model, persist=persist)
    send(graph, [*first, *chat(5), user("Look."), *pinned, reply("Seen."), user("On.")])
    for _ in range(25):
        send(graph, words(80))
    assert [m for m in model.prompts[-1] if m in first + pinned] == first + pinned
    assert "q2" not in [message.text[:2] for message in model.prompts[-1]]


def test_pinned_messages_that_cannot_fit_are_named_in_the_error():
    with pytest.raises(BudgetError, match=r"pinned messages \d{3}"):
        prompt_after([Trim(Budget(300, keep_first=8))], [*chat(9, size=60), user("Now?")])


@both_modes
def test_the_window_does_not_slide_on_every_turn(persist):
    model = scripted(lambda _: words(30))
    graph = pipeline(Trim(Budget(1500), persist=persist), model=model, persist=persist)
    for _ in range(60):
        send(graph, words(30))
    openings = {prompt[0].id for prompt in model.prompts}
    assert 2 < len(openings) < 12


@both_modes
@pytest.mark.parametrize("removed", [0, 1])
def test_prompts_stay_valid_after_a_call_or_a_result_is_removed(persist, removed):
    model, parallel = scripted(), step("secret-1", "other")
    graph = pipeline(Trim(Budget(4000), persist=persist), model=model, persist=persist)
    send(graph, [user("Go."), *parallel])
    graph.update_state(THREAD, {"messages": [RemoveMessage(id=parallel[removed].id)]})
    state = send(graph, "And?")
    prompt = prompt_after([Trim(Budget(4000))], state["messages"][:-1])
    assert [m.text for m in prompt] == [m.text for m in model.prompts[-1]]
    assert "secret-1" not in text_of(prompt)


def test_a_state_with_no_plan_channel_is_refused_with_both_fixes():
    graph = pipeline(Trim(Budget(100)), state=MessagesState)
    with pytest.raises(ValueError, match=r"(?s)ContextState.*persist=True"):
        send(graph, "Hi.")
    with pytest.raises(ValueError, match="ContextState"):
        model_input({"messages": []})


@pytest.mark.parametrize(
    "options", [{"max_messages": 0}, {"max_messages": "5"}, {"keep": 5}, {"keep": ("words", 5)}]
)
def test_a_bad_option_fails_at_construction(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Trim(Budget(100), **options)


def test_a_message_that_a_node_changes_in_place_is_measured_again():
    def swell(state):
        state["messages"][0].content = words(2000)
        return {}

    budget, swelling = Budget(1000), RunnableLambda(swell, name="swell")
    prompt = prompt_after([Summarize(None, budget), swelling, Trim(budget)], [*chat(2), user("?")])
    assert budget.count(prompt) <= 1000
