"""Cache breakpoints, judged by what a simulated cache then reads."""

import itertools
import re

import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_aws import ChatBedrock
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_openai import AzureChatOpenAI, ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from lg_context import Budget, CallModel, ContextMiddleware, build_agent
from lg_context.window.providers import breakpoints
from lg_context.window.window import Window
from tests.providers.agents import SUMMARY, SYSTEM, agent, loop, search, turn
from tests.providers.clients import AWS
from tests.providers.servers.base import Say
from tests.support import chat, pipeline, send, user, words

CACHING = [("claude", "v0"), ("claude", "v1"), ("old claude", "v0"), ("bedrock", "v1")]
HOUR = {"type": "ephemeral", "ttl": "1h"}


def whole(provider, call):
    return provider.tokens([block for block, _ in provider.blocks(call.body)])


def misses(provider):
    """The calls that did not read the whole of the previous prompt from the cache."""
    pairs = enumerate(itertools.pairwise(provider.calls), 1)
    return [at for at, (before, call) in pairs if call.cached != whole(provider, before)]


@pytest.mark.parametrize("way", ["build_agent", "middleware"])
@pytest.mark.parametrize(("name", "version"), CACHING)
def test_each_call_reads_the_previous_prompt_however_much_was_added(connect, name, version, way):
    provider, model = connect(name, output_version=version)
    graph = agent(way, model, 50_000)

    turn(graph, provider, Say(calls=1), Say(calls=15, size=5))
    turn(graph, provider, Say(calls=2))

    assert (len(provider.calls), misses(provider), provider.refusals) == (5, [], [])


@pytest.mark.parametrize("name", ["claude", "bedrock"])
def test_only_a_compaction_misses_and_it_still_reads_the_request(connect, name):
    provider, model = connect(name)
    graph = agent("build_agent", model, 5000, clear=False)

    turn(graph, provider, *loop(18))

    sizes = [call.tokens for call in provider.calls]
    compactions = [at for at in range(1, len(sizes)) if sizes[at] < sizes[at - 1]]
    assert misses(provider) == compactions != []
    assert SUMMARY in provider.calls[compactions[0]].text
    assert provider.calls[compactions[0]].cached == whole(provider, provider.calls[0])


@pytest.mark.parametrize(("name", "version"), [*CACHING, ("responses", "v1"), ("chat", "v0")])
def test_history_is_read_from_the_cache_across_recalled_text(connect, name, version):
    provider, model = connect(name, output_version=version)
    summarize = {"trigger": ("messages", 100), "keep": ("messages", 10)}
    graph = agent("build_agent", model, 50_000, summarize=summarize)
    cities = ["Lisbon", "Oslo", "Quito"]
    facts = [m for city in cities for m in (user(f"My hotel in {city} is blue."), *chat(20, 5)[1:])]
    send(graph, [*facts, user("Hello.")])

    firsts = []
    for city, says in zip(cities, ([], [Say(calls=15, size=5)], []), strict=True):
        at = len(provider.calls)
        turn(graph, provider, *says, text=f"Which hotel in {city}?")
        firsts.append(provider.calls[at])
        assert f"My hotel in {city}" in firsts[-1].text

    # Each turn reads all that stood before the last reply in front of the previous recalled text.
    history = whole(provider, provider.calls[0])
    assert firsts[0].cached >= history <= firsts[1].cached < firsts[2].cached
    assert provider.refusals == []


@pytest.mark.parametrize(("name", "marks"), [("nova", True), ("llama", False), ("old chat", False)])
def test_marks_go_only_where_the_model_takes_them(connect, name, marks):
    provider, model = connect(name)

    turn(agent("build_agent", model), provider, *loop(2, size=5))

    assert provider.refusals == []
    assert ("cache" in provider.calls[-1].text) is marks


def sent_with(model):
    """The marks in the request that a client would make of our prompt."""
    window = Window([*chat(3), user("On.")], {}, Budget(9000, system_prompt=SYSTEM))
    prompt = breakpoints.request(window, model, cache_breakpoints=True)
    sent = model._get_request_payload(prompt) if hasattr(model, "_get_request_payload") else prompt
    return re.findall("cache_control|cachePoint|prompt_cache_breakpoint", repr(sent))


def test_the_profile_says_whether_and_how_often_to_mark():
    def claude(**cache):
        return ChatAnthropic(model="claude-sonnet-5-5", api_key="test", profile=cache)

    azure = {"azure_endpoint": "http://127.0.0.1", "api_version": "1", "api_key": "test"}
    unheard_of = {"model": "acme-1", "api_key": "test", "profile": {"cache": {"explicit": True}}}
    assert sent_with(claude(cache=False)) == sent_with(claude(cache={"implicit": True})) == []
    assert sent_with(claude(cache={"explicit": {"max_breakpoints": 1}})) == ["cache_control"]
    for model, mark in (
        (AzureChatOpenAI(model="gpt-5.6", **azure), "prompt_cache_breakpoint"),
        (ChatOpenAI(**unheard_of), "prompt_cache_breakpoint"),
        (ChatOpenAI(model="anthropic/claude-sonnet-4.5", api_key="test"), "cache_control"),
        (ChatBedrock(model="us.anthropic.claude-sonnet-4-5-20250929-v1:0", **AWS), "cache_control"),
    ):
        assert set(sent_with(model)) == {mark}


def test_the_users_own_marks_count_towards_the_four(connect):
    provider, model = connect("claude")
    system = SystemMessage([{"type": "text", "text": SYSTEM, "cache_control": HOUR}])
    tool = search.model_copy(update={"extras": {"cache_control": HOUR}})
    graph = build_agent(model, [tool], system, 50_000, checkpointer=InMemorySaver())

    turn(graph, provider, *loop(2))
    turn(graph, provider)

    assert (misses(provider), provider.refusals) == ([], [])


def test_no_mark_goes_before_one_of_the_users_with_a_long_lifetime(connect):
    provider, model = connect("claude")
    document = HumanMessage([{"type": "text", "text": words(50), "cache_control": HOUR}])
    provider.script.extend(loop(1))

    send(agent("build_agent", model), [*chat(1), document])

    assert (misses(provider), provider.refusals) == ([], [])


@pytest.mark.parametrize("ours_first", [True, False])
def test_langchains_caching_middleware_can_be_listed_on_either_side(connect, ours_first):
    provider, model = connect("claude")
    both = [ContextMiddleware(50_000), AnthropicPromptCachingMiddleware()]
    graph = create_agent(
        model,
        [search],
        system_prompt=SYSTEM,
        middleware=both if ours_first else both[::-1],
        checkpointer=InMemorySaver(),
    )

    for _ in range(3):
        turn(graph, provider, Say(calls=1))

    assert misses(provider) == []
    assert len(provider.refusals) == ours_first  # Once refused, our marks stay out of the thread.


def test_a_fallback_of_another_provider_gets_no_marks(connect):
    _, claude = connect("claude")
    provider, gpt = connect("old chat")
    failing = claude.bind(no_such_parameter=True)

    turn(pipeline(CallModel(failing.with_fallbacks([gpt]), Budget(3000))), provider)

    assert provider.refusals == []


@pytest.mark.parametrize(
    ("fields", "wanted"), [({"model_kwargs": {"cache_control": HOUR}}, True), ({}, False)]
)
def test_no_marks_are_added_when_the_user_says_so(connect, fields, wanted):
    provider, model = connect("claude", **fields)

    turn(pipeline(CallModel(model, Budget(3000), cache_breakpoints=wanted)), provider)

    assert "cache_control" not in str(provider.calls[0].body["messages"])
