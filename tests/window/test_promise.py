"""Every prompt is valid, within budget, and holds the system prompt and the current request."""

import random

import pytest
from langchain_core.messages import RemoveMessage, SystemMessage
from langchain_core.messages.utils import count_tokens_approximately

from lg_context import Budget, BudgetError, ClearToolResults, Summarize, Trim
from lg_context.messages.kinds import is_request
from tests.support import (
    IS_FULL,
    THREAD,
    assert_valid,
    new_id,
    pipeline,
    reply,
    scripted,
    send,
    step,
    user,
)

PHOTO = {"type": "image", "base64": "A" * 400, "mime_type": "image/png"}
BROKEN = {"name": "search", "args": '{"q', "error": "Unterminated string"}


def random_text(rng, most):
    size = int(most ** rng.random())
    alphabet = rng.choice(
        [["word ", "plan ", "the "], list("北京烤鸭很好吃。"), ["src/a_b.py:12 ", "x9F", "{}\n"]]
    )
    return "".join(rng.choices(alphabet, k=size))


def with_ids(made, ids):
    calls = [{**call, "id": id_} for call, id_ in zip(made[0].tool_calls, ids, strict=False)]
    results = zip(made[1:], ids, strict=False)
    return [
        made[0].model_copy(update={"tool_calls": calls}),
        *(result.model_copy(update={"tool_call_id": id_ or ""}) for result, id_ in results),
    ]


def native_calls(made, _):
    """Claude's own form: the calls are only blocks, and their results are in a user's message."""
    uses = [
        {"type": "tool_use", "id": c["id"], "name": "search", "input": {}}
        for c in made[0].tool_calls
    ]
    results = [
        {"type": "tool_result", "tool_use_id": m.tool_call_id, "content": "ok"} for m in made[1:]
    ]
    return [reply(uses), user(results)]


def server_call(made, rng):
    id_ = f"srvtoolu_{made[0].id}"
    use = {"type": "server_tool_use", "id": id_, "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": id_, "content": []}
    paused = reply([use], response_metadata={"stop_reason": "pause_turn"})
    return [paused, reply([found, {"type": "text", "text": "Found."}])][: rng.choice([1, 2])]


ODD_FORMS = [
    lambda made, rng: with_ids(made, rng.choices(["call_0", "call_1", "", None], k=6)),
    lambda made, rng: with_ids(made, [f"call_{n}" for n in range(6)]),
    lambda made, rng: [*made, made[-1].model_copy(update={"id": new_id(), "content": "late"})],
    lambda made, rng: [*made, reply(rng.choice(["", " ", []]))],
    lambda made, rng: [reply("", invalid_tool_calls=[{**BROKEN, "id": rng.choice([None, "bad"])}])],
    lambda made, rng: [*made[:-1], made[-1].model_copy(update={"content": [PHOTO] * 3})],
    lambda made, rng: [user(rng.choice(["", " ", [PHOTO]])), *made],
    native_calls,
    server_call,
]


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
        elif kind > 0.6:
            made = rng.choice(ODD_FORMS)(made, rng)
        out += made
    if out[-1].type != "tool" or rng.random() < 0.3:
        out.append(user(random_text(rng, 250)))
    return out


@pytest.mark.parametrize("seed", range(80 if IS_FULL else 40))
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
        request = next((m for m in reversed(arrival) if is_request(m)), request)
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
        assert request in prompt or not request.text.strip()
