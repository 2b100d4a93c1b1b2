"""The bill is the provider's own figures wherever there are any, and says when it is not."""

import json
import logging

import pytest
from genai_prices import Usage as Tokens
from genai_prices import calc_price
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from lg_context import ContextMiddleware, Prices, Usage, build_agent
from tests.support import THREAD, scripted, send, words

PRICES = Prices(input=3, output=15, summarizer_input=1, summarizer_output=5)
CLAUDE = {"model_name": "claude-sonnet-4-5", "model_provider": "anthropic"}


def reporting(tokens=5000, about=CLAUDE, **details):
    usage = {"input_tokens": tokens, "output_tokens": 100, "total_tokens": tokens + 100}
    usage["input_token_details"] = details
    return AIMessage("OK.", usage_metadata=usage, response_metadata=about)


def usage_after(*replies, **fields):
    left = list(replies)
    model = scripted(lambda _: left.pop(0), **fields)
    graph = build_agent(model, max_input_tokens=500_000, checkpointer=InMemorySaver())
    return Usage.of([send(graph, words(1500)) for _ in replies][-1])


def listed(tokens, **more):
    used = Tokens(input_tokens=tokens, output_tokens=100, **more)
    return float(calc_price(used, CLAUDE["model_name"]).total_price)


def test_a_provider_that_reports_no_cached_tokens_is_billed_in_full():
    usage = usage_after(*[reporting()] * 4)
    assert usage.cost(PRICES) == pytest.approx(4 * (5000 * 3 + 100 * 15) / 1e6)
    assert not usage.cost(PRICES).is_estimate
    assert usage.unmanaged_cost(PRICES) == pytest.approx(usage.cost(PRICES), rel=0.02)
    assert usage.unmanaged_cost(PRICES).is_estimate


def test_reads_and_writes_of_the_cache_have_their_own_prices():
    usage = usage_after(reporting(cache_read=3000, cache_creation=1500))
    assert usage.cost(PRICES) == pytest.approx((3000 * 0.3 + 1500 * 3.75 + 500 * 3 + 1500) / 1e6)
    assert usage.cost() == pytest.approx(
        listed(5000, cache_read_tokens=3000, cache_write_tokens=1500)
    )


def test_each_call_has_the_listed_price_for_its_size():
    usage = usage_after(reporting(150_000), reporting(150_000), reporting(250_000))
    assert usage.cost() == pytest.approx(2 * listed(150_000) + listed(250_000))
    assert not usage.cost().is_estimate


def test_an_hours_cache_and_a_service_tiers_keys_are_read():
    hour = usage_after(reporting(ephemeral_1h_input_tokens=5000, cache_creation=0))
    assert hour.cost() == pytest.approx(hour.cost(PRICES)) == (5000 * 6 + 1500) / 1e6
    flex = usage_after(reporting(about=CLAUDE | {"service_tier": "flex"}, flex_cache_read=5000))
    assert flex.cost() == pytest.approx(listed(5000, cache_read_tokens=5000))
    assert flex.cost().is_estimate


def test_calls_that_are_wholly_cached_or_written_can_be_priced_in_any_number():
    calls = [reporting(1000 + n, cache_read=333, cache_creation=667 + n) for n in range(7)]
    assert all(usage_after(*calls[:count]).cost() > 0 for count in (3, 6, 7))


def test_a_local_model_does_not_have_the_price_of_a_hosted_one():
    local = {"model_name": "deepseek-r1", "model_provider": "ollama"}
    assert usage_after(reporting(about=local)).cost().is_estimate


def test_a_price_that_the_provider_states_is_taken():
    usage = usage_after(reporting(about={"token_usage": {"cost": 0.25}}))
    assert (usage.cost(), usage.cost(PRICES), usage.cost().is_estimate) == (0.25, 0.25, False)
    assert usage.unmanaged_cost() == pytest.approx(0.25, rel=0.02)


def test_an_estimate_is_named():
    unreported, unlisted = usage_after(reporting(), "OK."), usage_after(reporting(about={}))
    assert unreported.cost(PRICES) > (5000 * 3 + 100 * 15) / 1e6
    for cost in (unreported.cost(PRICES), unlisted.cost()):
        assert cost.is_estimate
        assert repr(cost).endswith("(estimate)")
        assert json.loads(json.dumps(cost)) == float(str(cost)) == cost


def test_totals_with_no_bills_are_priced_by_our_count():
    usage = Usage(calls=2, input_tokens=3000, cacheable_tokens=1000, output_tokens=10)
    assert usage.cost(PRICES) == pytest.approx((2000 * 3.75 + 1000 * 0.3 + 150) / 1e6)


@pytest.mark.parametrize(
    ("policy", "is_cached"),
    [(False, False), ({"explicit": {"min_tokens": 4096}}, False), ({"implicit": True}, True)],
)
def test_the_profile_says_what_can_be_cached(policy, is_cached):
    usage = usage_after("OK.", "OK.", profile={"cache": policy})
    assert bool(usage.cacheable_tokens) is is_cached


def test_a_middleware_agents_result_has_the_figures_of_its_state():
    ours = ContextMiddleware(
        2000, summarizer=scripted(reporting(900)), summarize={"background": False}
    )
    graph = create_agent(scripted(words(100)), middleware=[ours], checkpointer=InMemorySaver())
    for _ in range(20):
        result = graph.invoke({"messages": words(100)}, THREAD)
    assert "lg_context" not in result
    assert Usage.of(result).summarizer_calls
    assert Usage.of(result) == Usage.of(graph.get_state(THREAD).values)


def test_an_event_names_its_thread_in_the_log_and_in_a_span(caplog, monkeypatch):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    graph = build_agent(scripted(), max_input_tokens=900, checkpointer=InMemorySaver())

    with caplog.at_level(logging.INFO, "lg_context"):
        send(graph, "A private question.")

    [record], [span] = caplog.records, spans.get_finished_spans()
    assert (record.thread_id, record.lg_context["action"]) == ("1", "called")
    assert span.name == "lg_context.model.called"
    assert span.attributes["lg_context.thread_id"] == "1"
    assert span.attributes["lg_context.parts.request"] == record.lg_context["parts"]["request"]
    assert "private" not in repr([vars(record), dict(span.attributes)])
