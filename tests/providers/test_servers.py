"""The servers refuse what they should. Otherwise the other tests here would prove nothing."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from tests.providers.agents import search
from tests.providers.servers.base import Say

ASK, DONE = HumanMessage("Go on."), AIMessage("Done.")


def step(provider, model, before):
    provider.script.append(Say(calls=1))
    call = model.invoke(before)
    return [call, ToolMessage("Found.", tool_call_id=call.tool_calls[0]["id"])]


def changed(message, **fields):
    return message.model_copy(update=fields)


def marked(ttl="5m"):
    mark = {"type": "ephemeral", "ttl": ttl}
    return HumanMessage([{"type": "text", "text": "Hello.", "cache_control": mark}])


def reworded(call):
    return changed(call, content=[{**call.content[0], "thinking": "Other."}, *call.content[1:]])


def cache_point():
    return HumanMessage([{"type": "text", "text": "Hello."}, {"cachePoint": {"type": "default"}}])


def openai_mark():
    block = {"type": "text", "text": "Hello.", "prompt_cache_breakpoint": {"mode": "explicit"}}
    return HumanMessage([block])


# Each takes a call and its result.
BAD = [
    ("chat", "must follow its call", lambda c, r: [ASK, r]),
    ("chat", "must have a result", lambda c, r: [ASK, c, ASK]),
    ("chat", "must have a result", lambda c, r: [ASK, c]),
    ("chat", "private field", lambda c, r: [HumanMessage("Hello.", name="lg_context")]),
    ("chat", "Unknown parameter", lambda c, r: [marked()]),
    ("old chat", "not supported", lambda c, r: [openai_mark()]),
    ("deepseek", "first message", lambda c, r: [c, r]),
    ("deepseek", "passed back", lambda c, r: [ASK, changed(c, additional_kwargs={}), r]),
    ("mistral", "'user' after role 'tool'", lambda c, r: [ASK, c, r, ASK]),
    ("mistral", "'system' after", lambda c, r: [ASK, DONE, SystemMessage("Be brief."), ASK]),
    ("mistral", "last role", lambda c, r: [ASK, DONE]),
    ("responses", "No tool call", lambda c, r: [ASK, r]),
    ("responses", "No tool output", lambda c, r: [ASK, c, ASK]),
    ("responses", "following item", lambda c, r: [ASK, AIMessage(c.content[:1]), ASK]),
    (
        "responses",
        "its required reasoning",
        lambda c, r: [ASK, changed(c, content=c.content[1:]), r],
    ),
    ("claude", "unexpected `tool_use_id`", lambda c, r: [ASK, r]),
    ("claude", "blocks first", lambda c, r: [ASK, c, ASK, r]),
    ("claude", "end with a user", lambda c, r: [ASK, DONE]),
    ("claude", "non-empty", lambda c, r: [HumanMessage(" ")]),
    ("claude", "final block", lambda c, r: [ASK, AIMessage(c.content[:1]), ASK]),
    ("claude", "different conversation", lambda c, r: [HumanMessage("Other."), c, r]),
    ("claude", "different conversation", lambda c, r: [SystemMessage("New."), ASK, c, r]),
    ("claude", "maximum of 4", lambda c, r: [marked()] * 5),
    ("claude", "must not follow", lambda c, r: [marked(), marked("1h")]),
    ("old claude", "cannot be modified", lambda c, r: [ASK, reworded(c), r]),
    ("old claude", "Expected `thinking`", lambda c, r: [ASK, changed(c, content=""), r]),
    ("bedrock", "start with a user", lambda c, r: [DONE, ASK]),
    ("bedrock", "share a turn", lambda c, r: [ASK, c, r, ASK]),
    ("bedrock", "different conversation", lambda c, r: [HumanMessage("Other."), c, r]),
    ("llama", "prompt caching", lambda c, r: [cache_point()]),
    ("interactions", "must match", lambda c, r: [ASK, c, ASK]),
    ("interactions", "model turn", lambda c, r: [ASK, DONE]),
    ("interactions", "signature", lambda c, r: [ASK, AIMessage("", tool_calls=c.tool_calls), r]),
    ("gemini", "follow a user turn", lambda c, r: [ASK, DONE, c, r]),
    ("gemini", "must match", lambda c, r: [ASK, c, ASK]),
    ("gemini", "model turn", lambda c, r: [ASK, DONE]),
    ("gemini", "thought_signature", lambda c, r: [ASK, changed(c, additional_kwargs={}), r]),
]


@pytest.mark.parametrize(("name", "reason", "spoil"), BAD)
def test_a_bad_request_is_refused(connect, name, reason, spoil):
    provider, model = connect(name)
    model = model.bind_tools([search])
    call, result = step(provider, model, [ASK])
    model.invoke([ASK, call, result])

    with pytest.raises(Exception, match=reason.split("'")[1] if "'" in reason else reason):
        model.invoke(spoil(call, result))
    assert reason in provider.refusals[0]


def test_bedrock_refuses_two_turns_of_one_side(connect):
    provider, model = connect("llama")
    turns = [{"role": "user", "content": [{"text": "Hello."}]}] * 2  # Its client would merge them.

    with pytest.raises(Exception, match="must alternate"):
        model.client.converse(modelId=provider.model, messages=turns)


def test_claude_lets_thinking_go_from_the_start_but_not_from_the_middle(connect):
    provider, model = connect("claude")
    prompt = [ASK]
    for _ in range(3):
        prompt += step(provider, model, prompt)

    def without(at):
        return [*prompt[:at], changed(prompt[at], content=""), *prompt[at + 1 :]]

    model.invoke(without(1))
    with pytest.raises(Exception, match="different conversation"):
        model.invoke(without(3))


@pytest.mark.parametrize(("between", "hit"), [(8, True), (12, False)])
def test_claude_looks_twenty_blocks_back_from_a_breakpoint(connect, between, hit):
    provider, model = connect("claude")
    model.invoke([marked()])
    model.invoke([HumanMessage("Hello."), *[DONE, ASK] * between, DONE, marked()])

    assert bool(provider.calls[-1].cached) is hit
