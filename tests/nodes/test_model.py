import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from lg_context import Budget, CallModel, Prices, Summarize, Trim, Usage
from tests.support import THREAD, chat, events, pipeline, scripted, send, user, words

count = Budget(1).count


@tool
def search(query: str) -> str:
    """Search the web for pages about the query."""
    return query


def test_the_budgets_system_prompt_and_tools_are_sent():
    model = scripted()
    send(pipeline(CallModel(model, Budget(900, system_prompt="Be brief.", tools=[search]))), "Hi.")
    assert [message.text for message in model.prompts[0]] == ["Be brief.", "Hi."]
    assert [schema["function"]["name"] for schema in model.offered[0]] == ["search"]


def test_tools_that_are_bound_already_are_counted():
    graph = pipeline(CallModel(scripted().bind_tools([search]), Budget(900)))
    assert events(graph, [user("Hi.")])[0]["parts"]["tools"] > 30


def test_a_prompt_that_the_provider_calls_too_long_is_trimmed_and_stays_so():
    def narrow(prompt):
        if count(prompt) > 1500:
            raise ContextOverflowError("prompt is too long")
        return "OK."

    model = scripted(narrow)
    graph = pipeline(CallModel(model, Budget(4000)))
    send(graph, [*chat(25), user("Now?")])
    assert 2 <= len(model.prompts) <= 4
    assert model.prompts[-1][-1].text == "Now?"
    model.prompts.clear()
    for _ in range(20):
        send(graph, words(100))
    assert len(model.prompts) <= 22


@pytest.mark.parametrize(("messages", "most"), [([*chat(25), user("Now?")], 4), ([user("Hi")], 1)])
def test_retries_are_bounded(messages, most):
    def never(prompt):
        raise ContextOverflowError("prompt is too long")

    with pytest.raises(ContextOverflowError):
        send(pipeline(CallModel(model := scripted(never), Budget(4000))), messages)
    assert 1 <= len(model.prompts) <= most


@pytest.mark.parametrize("persist", [False, True])
def test_a_failed_turn_keeps_its_request_and_can_be_retried(persist):
    def flaky(prompt):
        if len(model.prompts) == 1:
            raise ConnectionError
        return "Answered."

    budget, model, summarizer = Budget(1200), scripted(flaky), scripted("notes")
    nodes = Summarize(summarizer, budget, persist=persist), CallModel(model, budget)
    graph = pipeline(*nodes, persist=persist)
    with pytest.raises(ConnectionError):
        send(graph, [*chat(20), user("Now?")])
    calls = len(summarizer.prompts)
    assert [m.text for m in graph.invoke(None, THREAD)["messages"][-2:]] == ["Now?", "Answered."]
    assert model.prompts[1] == model.prompts[0]
    assert len(summarizer.prompts) == calls


@pytest.mark.parametrize("kind", ["CallModel", "own node", "persist"])
@pytest.mark.parametrize("truth", [lambda n: int(1.8 * n), lambda n: n + 700])
def test_a_provider_that_counts_more_than_we_do_corrects_the_count(kind, truth):
    def billing(prompt):
        tokens = truth(count(prompt))
        usage = {"input_tokens": tokens, "output_tokens": 40, "total_tokens": tokens + 40}
        return AIMessage(words(40), usage_metadata=usage)

    budget, model, persist = Budget(3000), scripted(billing), kind == "persist"
    nodes = Summarize(None, budget, persist=persist), Trim(budget, persist=persist)
    if kind == "CallModel":
        graph = pipeline(*nodes, CallModel(model, budget))
    else:
        graph = pipeline(*nodes, model=model, persist=persist)
    for _ in range(70):
        send(graph, words(40))
    assert 2300 < max(truth(count(prompt)) for prompt in model.prompts) <= 3000


def test_usage_agrees_with_what_was_sent_and_with_the_unmanaged_conversation():
    budget, model, summarizer = Budget(4000), scripted(lambda _: words(150)), scripted("notes")
    graph = pipeline(Summarize(summarizer, budget), CallModel(model, budget))
    for _ in range(60):
        state = send(graph, words(50))
    usage, messages = Usage.of(state), state["messages"]
    whole = [count(messages[:end]) for end in range(1, 120, 2)]
    assert usage.calls == 60
    assert usage.input_tokens == sum(map(count, model.prompts)) == sum(usage.parts.values())
    assert usage.unmanaged_tokens == sum(whole)
    assert usage.unmanaged_cacheable_tokens == sum(n for n in whole[:-1] if n >= 1024)
    grown = zip(model.prompts, model.prompts[1:], strict=False)
    repeated = [count(a) for a, b in grown if [m.text for m in b[: len(a)]] == [m.text for m in a]]
    assert usage.cacheable_tokens == sum(n for n in repeated if n >= 1024)
    assert usage.summaries == usage.summarizer_calls == len(summarizer.prompts) > 0
    assert usage.freed["summarize"] == whole[-1] - count(model.prompts[-1])
    assert usage.cost() < usage.unmanaged_cost()
    flat = Prices(cache_write=2, cached_input=2, summarizer_input=0)
    assert usage.cost(Prices(input=3)) == pytest.approx(3 * usage.cost())
    assert usage.cost(flat) == pytest.approx(2 * usage.input_tokens / 1e6)
    assert usage.advice is None
    assert messages[-1].response_metadata["lg_context"]["input_tokens"] == count(model.prompts[-1])


@pytest.mark.parametrize(
    ("usage", "advice"),
    [
        (Usage(calls=10, summaries=6), "every 1.7 calls"),
        (Usage(calls=10, freed={"trim": 900}), "never fire"),
        (Usage(calls=80), "Nothing was compacted"),
    ],
)
def test_usage_advises_when_summaries_fire_too_often_or_never(usage, advice):
    assert advice in usage.advice


def test_each_node_reports_figures_and_no_text():
    budget = Budget(1200)
    graph = pipeline(Summarize(None, budget), Trim(budget), CallModel(scripted(), budget))
    summarized, called = events(graph, [*chat(20), user("Now?")])
    assert (summarized["node"], called["node"]) == ("summarize", "model")
    assert summarized["tokens_before"] - summarized["freed"] == called["input_tokens"]
    assert "trip" not in repr([summarized, called])
