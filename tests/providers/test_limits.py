"""A provider's own count and limit, and settings that would move history out of our reach."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.exceptions import ContextOverflowError
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from lg_context import Budget, CallModel, ContextMiddleware, ContextState, SelectTools, Usage
from lg_context.window.providers.errors import is_too_long
from tests.providers.agents import WAYS, agent, loop, search, turn
from tests.providers.clients import MAIN
from tests.support import chat, send, user, words

HOWS = ["sync", "stream", "async"]


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("name", MAIN)
def test_a_prompt_that_is_too_long_is_cut_and_sent_again(connect, name, how):
    provider, model = connect(name)
    provider.window = 1200
    graph = agent(WAYS[MAIN.index(name) % 2], model, 20_000)

    send(graph, [*chat(20), user("What next?")], how)
    refused = len(provider.refusals)
    turn(graph, provider, how=how)

    assert "What next?" in provider.calls[0].text
    assert len(provider.refusals) == refused > 0


def test_a_provider_that_refuses_everything_is_asked_a_bounded_number_of_times(connect):
    provider, model = connect("claude")
    provider.window = 1

    with pytest.raises(ContextOverflowError):
        send(agent("build_agent", model, 20_000), [*chat(160), user("What next?")])
    assert len(provider.refusals) == 4


@pytest.mark.parametrize(
    ("text", "too_long"),
    [
        ("input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000", True),
        ("413 {'type': 'request_too_large'}", True),
        ("This model's maximum prompt length is 131072", True),
        ("Please reduce the length of the messages or completion.", True),
        ("the request exceeds the available context size", True),
        ("Range of input length should be [1, 30720]", True),
        ("ThrottlingException: Too many tokens, please wait before trying again.", False),
        ("Rate limit reached on tokens per min. Limit 30000, requested 31000.", False),
    ],
)
def test_other_servers_errors_are_told_from_rate_limits(text, too_long):
    assert is_too_long(RuntimeError(text)) is too_long


@pytest.mark.parametrize("name", MAIN)
def test_a_provider_that_counts_more_than_we_do_is_learned_from(connect, name):
    at = MAIN.index(name)
    provider, model = connect(name, **({"stream_usage": True} if name == "chat" else {}))
    provider.tokens_a_word = 2.5
    graph = agent(WAYS[at % 4], model, 4000, clear=False, summarize=False)

    turn(graph, provider, *loop(9, size=120), how=HOWS[at % 3])

    # The ratio is an estimate. With none, the last prompt would take over 6,000.
    assert 2500 < max(call.tokens for call in provider.calls) < 4200


@pytest.mark.parametrize("name", MAIN)
def test_usage_holds_the_providers_own_figures(connect, name):
    provider, model = connect(name)

    usage = Usage.of(turn(agent("build_agent", model), provider, *loop(2, size=5)))

    assert usage.provider_input_tokens == sum(call.tokens for call in provider.calls)
    if name != "mistral":  # Its client reports none.
        assert usage.provider_cached_tokens == sum(call.cached for call in provider.calls)


@pytest.mark.parametrize(
    ("name", "fields", "named"),
    [
        ("responses", {"use_previous_response_id": True}, "use_previous_response_id"),
        ("responses", {"model_kwargs": {"conversation": "conv_1"}}, "conversation"),
        ("responses", {"extra_body": {"previous_response_id": "resp_1"}}, "previous_response_id"),
        ("responses", {"context_management": [{"type": "compaction"}]}, "context_management"),
        ("claude", {"context_management": {"edits": [{"type": "compact_20260112"}]}}, "Compaction"),
        ("responses", {"truncation": "auto"}, "truncation"),
        (
            "bedrock",
            {
                "additional_model_request_fields": {
                    "context_management": {"edits": [{"type": "compact_20260112"}]}
                }
            },
            "Compaction",
        ),
        ("gemini", {"model_kwargs": {"previous_interaction_id": "1"}}, "previous_interaction_id"),
    ],
)
def test_history_on_the_server_is_refused_before_anything_is_sent(connect, name, fields, named):
    _, plain = connect(name)
    provider, model = connect(name, **fields)

    for wrapped in (model.with_retry(), plain.with_fallbacks([model]).with_config(tags=["a"])):
        with pytest.raises(ValueError, match=named):
            CallModel(wrapped, Budget(3000))
    for way in WAYS[:2]:
        with pytest.raises(ValueError, match=named):
            send(agent(way, model), "Hello.")
    assert provider.calls == []


def test_a_bound_conversation_is_refused_too(connect):
    _, model = connect("responses")

    with pytest.raises(ValueError, match="conversation"):
        CallModel(model.bind(conversation="conv_1"), Budget(3000))


def test_so_is_one_that_another_middleware_sets(connect):
    @wrap_model_call
    def converse(request, handler):
        return handler(request.override(model_settings={"conversation": "conv_1"}))

    graph = create_agent(connect("responses")[1], middleware=[converse, ContextMiddleware(3000)])

    with pytest.raises(ValueError, match="conversation"):
        graph.invoke({"messages": [user("Hello.")]})


def test_clearing_on_the_server_is_allowed(connect):
    edits = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    provider, model = connect(
        "claude", context_management=edits, betas=["context-management-2025-06-27"]
    )

    turn(agent("build_agent", model), provider)

    assert provider.calls[0].body["context_management"] == edits


@pytest.mark.parametrize("retrying", [False, True])
def test_bound_settings_survive_the_binding_of_tools(connect, retrying):
    provider, model = connect("responses")
    model = model.bind(store=False, max_tokens=50)

    turn(agent("build_agent", model.with_retry() if retrying else model), provider)

    body = provider.calls[0].body
    assert (body["store"], body["max_output_tokens"]) == (False, 50)
    assert "search" in [tool["name"] for tool in body["tools"]]


def test_the_options_of_bound_tools_survive_a_selection(connect):
    provider, model = connect("chat")
    tools = [
        search.model_copy(update={"name": f"t{n}", "description": words(99)}) for n in range(30)
    ]
    budget, bound = (
        Budget(8000, tools=tools),
        model.bind_tools(tools, strict=True, parallel_tool_calls=False),
    )
    builder = StateGraph(ContextState).add_sequence([SelectTools(budget), CallModel(bound, budget)])

    turn(builder.add_edge(START, "select_tools").compile(checkpointer=InMemorySaver()), provider)

    body = provider.calls[0].body
    assert 0 < len(body["tools"]) < len(tools)
    assert all(tool["function"]["strict"] for tool in body["tools"])
    assert body["parallel_tool_calls"] is False
