import itertools
import re

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver

from lg_context import Budget, ClearToolResults, build_agent
from tests.support import (
    THREAD,
    new_id,
    pipeline,
    prompt_after,
    scripted,
    send,
    step,
    steps,
    text_of,
    user,
    words,
)

both_modes = pytest.mark.parametrize("persist", [False, True])


def cleared(messages, persist=False, **options):
    options = {"trigger": ("tokens", 500), "keep": 1, **options}
    node = ClearToolResults(Budget(8000), persist=persist, **options)
    return prompt_after([node], [user("Go."), *messages], persist)


def results(prompt):
    return [message.text for message in prompt if message.type == "tool"]


@both_modes
def test_old_results_become_placeholders_that_say_what_stood_there(persist):
    messages = steps(6)
    shown = results(cleared(messages, persist, keep=2))
    assert shown[4:] == results(messages)[4:]
    assert shown[0] == f"[Cleared: {len(messages[1].text)} characters from search]"


@both_modes
def test_a_result_that_the_model_has_not_read_is_never_cleared(persist):
    unread = step(words(200), words(200), words(200))
    assert cleared([*steps(6), *unread], persist, keep=0)[-4:] == unread


@both_modes
def test_eleven_calls_past_the_trigger_change_the_prefix_once(persist):
    node = ClearToolResults(Budget(20_000), trigger=("tokens", 5000), persist=persist)
    graph = pipeline(node, model=(model := scripted("On.")), persist=persist)
    send(graph, [user("Go."), *steps(10, 300)])
    while Budget(1).count(model.prompts[-1]) < 4600:
        send(graph, step(words(300)))
    start = len(model.prompts) - 1
    for _ in range(11):
        send(graph, step(words(200)))
    pairs = itertools.pairwise(map(text_of, model.prompts[start:]))
    assert sum(not later.startswith(earlier) for earlier, later in pairs) == 1


@pytest.mark.parametrize("options", [{"include": ["search"]}, {"exclude": ["notes"]}])
def test_only_the_chosen_tools_are_cleared(options):
    notes = step(words(100), name="notes")
    shown = results(cleared([*notes, *steps(5)], **options))
    assert shown[0] == notes[1].text
    assert shown[1].startswith("[Cleared")


def test_clearing_waits_for_the_least_amount():
    messages = steps(6)
    assert results(cleared(messages, clear_at_least=5000)) == results(messages)


def test_arguments_and_the_placeholder_are_options():
    prompt = cleared(steps(6), clear_arguments=True, placeholder="{tool} is gone {x}")
    assert [m.tool_calls[0]["args"] for m in prompt if getattr(m, "tool_calls", 0)][-2:] == [
        {},
        {"q": "x"},
    ]
    assert results(prompt)[0] == "search is gone {x}"


@both_modes
def test_identifiers_of_cleared_results_stay_in_the_ledger(persist):
    found = step(f"See src/app/billing.py:41 and order ZX-99120. {words(100)}")
    prompt = cleared([*found, *steps(5)], persist)
    assert results(prompt)[0].startswith("[Cleared")
    assert {"src/app/billing.py", "ZX-99120"} <= set(text_of(prompt).split())


def test_a_result_within_a_quarter_of_the_budget_is_first_shown_whole():
    size = next(n for n in range(2000, 0, -50) if Budget(1).count([user(words(n))]) < 1950)
    fits, larger = words(size), words(3000)
    assert results(cleared(step(fits))) == [fits]
    assert "shortened" in results(cleared(step(larger)))[0]


def reading_agent(*requests):
    """Reads a long file, then asks read_result for each of the requests."""
    document = "\n".join(f"line {n}: {words(8)}" for n in range(3000)) + "\nNEEDLE-7 here"

    def fetch():
        """Fetch the file."""
        return document

    def script(prompt):
        name, arguments = "fetch", {}
        if (done := len(model.prompts) - 1) > len(requests):
            return "Done."
        if done:
            handle = re.search(r"read_result id (\w+)", text_of(model.prompts[1]))[1]
            name, arguments = "read_result", {"id": handle, **requests[done - 1]}
        return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": new_id()}])

    model = scripted(script)
    return build_agent(model, [fetch], None, 8000, checkpointer=InMemorySaver()), model


def test_the_model_reads_a_shortened_result_again_by_page_or_search():
    requests = {"page": 9}, {"search": "LINE 1500:"}, {"page": 999}, {"id": "x"}, {"search": "zq"}
    agent, model = reading_agent(*requests)
    send(agent, "Read it.")
    first, page, search, past, unknown, none = (prompt[-1].text for prompt in model.prompts[1:])
    assert "line 1500:" not in first
    assert re.match(r"Page 9 of \d+", page)
    assert page.count("line") > 30
    assert "shortened" not in page
    assert "line 1500:" in search
    assert past.startswith("The last page is")
    assert unknown.startswith("There is no such result")
    assert none == "No match."


def test_what_was_read_again_goes_when_its_result_is_removed():
    agent, model = reading_agent({"search": "needle"})
    messages = send(agent, "Read it.")["messages"]
    assert "NEEDLE-7" in model.prompts[-1][-1].text
    agent.update_state(THREAD, {"messages": [RemoveMessage(id=messages[2].id)]})
    assert "NEEDLE-7" not in repr(send(agent, "And?")) + text_of(model.prompts[-1])


@pytest.mark.parametrize(
    "options",
    [
        {"include": "search"},
        {"include": ["a"], "exclude": ["a"]},
        {"keep": -1},
        {"placeholder": " "},
        {"clear_at_least": 0.5},
    ],
)
def test_a_bad_option_fails_at_construction(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ClearToolResults(Budget(100), **options)


def test_a_prompt_over_budget_is_cleared_even_if_results_are_not_most_of_it():
    messages = [user("Go."), *steps(12, 100, text=words(100))]
    prompt = prompt_after([ClearToolResults(Budget(2400))], messages)
    assert results(prompt)[0].startswith("[Cleared")
