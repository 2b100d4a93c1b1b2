"""Every prompt is valid, within budget, and holds the system prompt and the current request."""

import random

import pytest
from langchain_core.messages import RemoveMessage, SystemMessage
from langchain_core.messages.utils import count_tokens_approximately

from lg_context import Budget, BudgetError, ClearToolResults, Summarize, Trim
from tests.support import (
    THREAD,
    assert_valid,
    pipeline,
    reply,
    scripted,
    send,
    step,
    user,
)


def random_text(rng, most):
    size = int(most ** rng.random())
    alphabet = rng.choice(
        [["word ", "plan ", "the "], list("北京烤鸭很好吃。"), ["src/a_b.py:12 ", "x9F", "{}\n"]]
    )
    return "".join(rng.choices(alphabet, k=size))


def random_arrival(rng):
    """What reaches the thread before one model call: whole turns, tool steps, and damage."""
    out = []
    for _ in range(rng.choice([1, 1, 1, 2, 12])):
        kind = rng.random()
        if kind < 0.35:
            out += [user(random_text(rng, 250)), reply(random_text(rng, 900))]
            continue
        results = [random_text(rng, 9000) for _ in range(rng.choice([1, 1, 2, 6]))]
        made = step(*results, args={"text": random_text(rng, 900)}, text=random_text(rng, 200))
        if kind > 0.93:
            made.pop(rng.randrange(len(made)))
        elif kind > 0.86:
            other = step(random_text(rng, 300))
            made = [made[0], other[0], *made[1:], other[1]]
        out += made
    if out[-1].type != "tool" or rng.random() < 0.3:
        out.append(user(random_text(rng, 250)))
    return out


@pytest.mark.parametrize("seed", range(80))
def test_random_histories_and_budgets_give_valid_prompts(seed):
    rng = random.Random(seed)
    persist, limit = rng.random() < 0.4, int(150 * 60 ** rng.random())
    own = count_tokens_approximately if rng.random() < 0.25 else None
    budget = Budget(limit, token_counter=own)
    summarizer = rng.choice([None, scripted("notes"), scripted("long " * 400), scripted("")])
    optional = [
        ClearToolResults(budget, clear_arguments=rng.random() < 0.5, persist=persist),
        Summarize(summarizer, budget, persist=persist),
    ]
    nodes = [node for node in optional if rng.random() < 0.7] + [Trim(budget, persist=persist)]
    model = scripted()
    graph = pipeline(*nodes, model=model, persist=persist)
    system, request = SystemMessage(random_text(rng, 40), id="system"), user("Start.")
    state = send(graph, [system, request])
    for _ in range(10):
        arrival = random_arrival(rng)
        request = next((m for m in reversed(arrival) if m.type == "human"), request)
        if rng.random() < 0.2 and (victim := rng.choice(state["messages"][1:])).id != request.id:
            arrival.append(RemoveMessage(id=victim.id))
        try:
            state = send(graph, arrival)
        except BudgetError:
            assert budget.count([system, request]) > limit - 40
            state = graph.get_state(THREAD).values
            continue
        prompt = model.prompts[-1]
        assert_valid(prompt)
        assert (own or budget.count)(prompt) <= limit
        assert prompt[0] == system
        assert request in prompt
