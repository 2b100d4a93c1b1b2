"""`ContextMiddleware` among other middleware."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, wrap_model_call
from langchain_core.embeddings import Embeddings
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver

from lg_context import Budget, ContextMiddleware, PurgingCheckpointer, compact
from tests.support import THREAD, chat, new_id, reply, scripted, send, text_of, user, words

CARD = "4111111111111111"


class Recording(Embeddings):
    def __init__(self):
        self.texts = []

    def embed_documents(self, texts):
        self.texts += texts
        return [[1.0, len(text) % 7] for text in texts]

    def embed_query(self, text):
        return self.embed_documents([text])[0]


def look(q: str) -> str:
    """Look something up."""
    return q


def masking(keeps_ids):
    def masked(message):
        update = {"content": message.text.replace(CARD, "[card]")}
        return message.model_copy(update=update if keeps_ids else update | {"id": new_id()})

    @wrap_model_call
    def mask(request, handler):
        return handler(request.override(messages=list(map(masked, request.messages))))

    return mask


@pytest.mark.parametrize("keeps_ids", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_no_call_of_ours_reads_what_other_middleware_masks(order, keeps_ids):
    searching = reply("", tool_calls=[{"name": "recall", "args": {"query": "card"}, "id": "c"}])
    model = scripted(lambda prompt: searching if len(model.prompts) == 1 else "OK.")
    summarizer, embeddings = scripted("Notes."), Recording()
    ours = ContextMiddleware(2500, summarizer=summarizer, embeddings=embeddings)
    listed = [ours, masking(keeps_ids)][::order]
    graph = create_agent(model, [look], middleware=listed, checkpointer=InMemorySaver())

    send(graph, [user("Hi."), reply(f"Your card is {CARD}."), *chat(40), user(f"Is it {CARD}?")])
    send(graph, "And my card?")

    assert len(summarizer.prompts) <= 3
    assert "Your card is [card]." in text_of(summarizer.prompts[0] + summarizer.prompts[1])
    assert any("[card]" in text for text in embeddings.texts)
    assert CARD not in repr([summarizer.prompts, embeddings.texts, model.prompts])
    with pytest.raises(ValueError, match="compact_tool"):
        compact(graph, THREAD)


def test_with_no_calls_of_its_own_it_acts_where_it_is_listed():
    seen = []

    @wrap_model_call
    def watch(request, handler):
        seen.append(request.messages)
        return handler(request)

    graph = create_agent(scripted(), middleware=[ContextMiddleware(1500), watch])
    graph.invoke({"messages": [*chat(40), user("?")]})
    assert Budget(1500).count(seen[0]) <= 1500


@pytest.mark.parametrize("order", [1, -1])
def test_a_message_that_middleware_adds_is_sent_and_is_not_the_request(order):
    @wrap_model_call
    def remind(request, handler):
        return handler(request.override(messages=[*request.messages, HumanMessage("Be kind.")]))

    model, ours = scripted(), ContextMiddleware(1500, summarizer=scripted("Notes."))
    graph = create_agent(model, middleware=[remind, ours][::order], checkpointer=InMemorySaver())
    for _ in range(20):
        state = send(graph, request := words(100))
        assert [message.text for message in model.prompts[-1][-2:]] == [request, "Be kind."]
    assert "Be kind." not in text_of(state["messages"])


def failing(times):
    def script(_):
        if len(model.prompts) <= times:
            raise RuntimeError("Error code: 429")
        return "Fine."

    return (model := scripted(script))


@pytest.mark.parametrize("how", ["sync", "async"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_retry_does_not_summarize_again(order, how):
    summarizer = scripted("Notes.", profile={"max_input_tokens": 99_000})
    listed = [ModelRetryMiddleware(initial_delay=0), ContextMiddleware(3000, summarizer=summarizer)]
    graph = create_agent(failing(2), middleware=listed[::order], checkpointer=InMemorySaver())
    assert send(graph, [*chat(45), user("On.")], how)["messages"][-1].text == "Fine."
    send(graph, "And on.", how)
    assert len(summarizer.prompts) == 1


@pytest.mark.parametrize("removes", [False, True])
def test_a_turn_after_a_failed_one_has_its_summary_unless_a_source_is_gone(removes):
    summarizer = scripted("Notes.", profile={"max_input_tokens": 99_000})
    ours, saver = (
        ContextMiddleware(3000, summarizer=summarizer),
        PurgingCheckpointer(InMemorySaver()),
    )
    graph, earlier = create_agent(failing(1), middleware=[ours], checkpointer=saver), chat(45)
    with pytest.raises(RuntimeError):
        send(graph, [*earlier, user("On.")])
    send(graph, [*[RemoveMessage(earlier[3].id)] * removes, user("Again.")])
    assert len(summarizer.prompts) == 1 + removes


def test_a_changing_message_before_the_chat_stays_and_voids_no_summary():
    @wrap_model_call
    def clock(request, handler):
        now = HumanMessage(f"It is {len(model.prompts)} o'clock.")
        return handler(request.override(messages=[now, *request.messages]))

    model, summarizer = scripted(words(100)), scripted("Notes.")
    counts = []
    for others in ([], [clock]):
        summarizer.prompts.clear()
        ours = ContextMiddleware(2500, summarizer=summarizer, summarize={"background": False})
        graph = create_agent(model, middleware=[*others, ours], checkpointer=InMemorySaver())
        for _ in range(30):
            send(graph, words(100))
        counts.append(len(summarizer.prompts))
    assert 1 <= counts[1] <= counts[0] + 2
    assert model.prompts[-1][0].text == "It is 59 o'clock."
