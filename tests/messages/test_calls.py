import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from lg_context import Budget, Trim
from lg_context.messages.calls import Pair, call_ids, pairs
from lg_context.messages.fields import role
from tests.support import pipeline, scripted, send, user

CALLS = {
    "LangChain": AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": "c"}]),
    "malformed": AIMessage("", invalid_tool_calls=[{"name": "f", "args": "{", "id": "c"}]),
    "Anthropic": AIMessage([{"type": "tool_use", "name": "f", "input": {}, "id": "c"}]),
    "Responses": AIMessage([{"type": "function_call", "name": "f", "call_id": "c", "id": "fc"}]),
    "computer": AIMessage(
        [{"type": "non_standard", "value": {"type": "computer_call", "call_id": "c"}}]
    ),
}
RESULTS = {
    "LangChain": ToolMessage("found", tool_call_id="c"),
    "Anthropic": HumanMessage([{"type": "tool_result", "tool_use_id": "c", "content": "found"}]),
}


@pytest.mark.parametrize("result", RESULTS)
@pytest.mark.parametrize("call", CALLS)
def test_a_result_pairs_with_its_call_in_any_form_and_reaches_the_model(call, result):
    both = [CALLS[call].model_copy(), RESULTS[result].model_copy()]
    for messages in (both, [message.model_dump() for message in both]):
        assert list(pairs(dict(enumerate(messages)))) == [Pair(0, 1, "c")]
    model = scripted()
    send(pipeline(Trim(Budget(1000)), model=model), [user("go"), *both])
    assert [message.content for message in model.prompts[0][1:]] == [m.content for m in both]


def test_a_reused_id_pairs_with_the_last_call_before_it():
    call, result = CALLS["LangChain"], RESULTS["LangChain"]
    found = pairs(dict(enumerate([call, result, call, result])))
    assert [pair[:2] for pair in found] == [(0, 1), (2, 3)]


def test_a_call_that_the_provider_has_answered_itself_needs_no_result():
    blocks = [{"type": kind, "call_id": "c"} for kind in ("shell_call", "shell_call_output")]
    assert call_ids(AIMessage(blocks)) == set()


@pytest.mark.parametrize("message", ["Hi", ("user", "Hi"), {"role": "user"}, HumanMessage("Hi")])
def test_a_role_reads_alike_in_every_form(message):
    assert role(message) == "human"
