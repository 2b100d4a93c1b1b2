"""Histories that a provider refuses for their form, and requests that are too heavy."""

import base64

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from lg_context import Budget, BudgetError, Trim, build_agent
from lg_context.messages.content import plain
from lg_context.window.providers import errors
from tests.nodes.test_wedges import agent, kinds, ls, photo, photos, refusal, shown
from tests.support import (
    assert_valid,
    chat,
    prompt_after,
    reply,
    scripted,
    send,
    text_of,
    user,
    words,
)


def called(id_, result="a.txt", content=""):
    call = {"name": "ls", "args": {}, "id": id_}
    return [reply(content, tool_calls=[call]), ToolMessage(result, tool_call_id=id_, id=words(9))]


def refusing(is_bad, text):
    def script(prompt):
        if is_bad(prompt):
            raise refusal(text, 400)
        return "OK."

    return scripted(script)


def test_an_id_that_an_earlier_turn_used_is_replaced_in_the_same_way_each_time():
    messages = [user("One."), *called("call_0", "first"), *called("call_0", "second")]
    assert_valid(prompt := shown(*messages))
    assert [m.text for m in prompt if m.type == "tool"] == ["first", "second"]
    assert shown(*messages, reply("Done."), user("Two."))[:5] == prompt


@pytest.mark.parametrize("blank", ["", " \n", [], [{"type": "text", "text": ""}]])
def test_a_blank_message_is_sent_as_a_note(blank):
    assert shown(user(blank))[0].text == "[This message is empty.]"


def test_blank_text_beside_an_image_is_left_out():
    assert shown(user([{"type": "text", "text": " "}, photo()]))[0].content == [photo()]


FOUND = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "tool_search_tool_bm25", "input": {}},
    {
        "type": "tool_search_tool_result",
        "tool_use_id": "srvtoolu_1",
        "content": {"tool_references": [{"type": "tool_reference", "tool_name": "dropped_tool"}]},
    },
]
DONE = {"type": "text", "text": "Done."}
REPORT = {"type": "file", "base64": "JVBE", "mime_type": "application/pdf", "name": "report"}


@kinds
@pytest.mark.parametrize(
    ("history", "bad", "times", "text"),
    [
        (called("functions.ls:0"), "functions.ls:0", 1, "tool_use.id: String should match pattern"),
        (called("x" * 46), "x" * 46, 1, "Invalid 'messages[2].tool_calls[0].id': string too long."),
        (called("c", "a\udc97"), "\\udc97", 1, "no low surrogate in string"),
        (called("c", [photo()]), "image/png", 1, "Image URLs are only allowed for role 'user'"),
        (
            [reply("OK."), user([REPORT]), reply("OK."), user([REPORT])],
            "JVBE",
            2,
            "duplicate document names",
        ),
        ([reply([*FOUND, DONE])], "dropped_tool", 1, "Tool reference 'dropped_tool' not found"),
        (
            [reply([{"type": "reasoning", "id": "rs_1", "encrypted_content": "gAAA"}, DONE])],
            *("gAAA", 1, "The encrypted content could not be verified."),
        ),
        (
            [reply([{"type": "thinking", "thinking": "unsigned"}, DONE])],
            *("unsigned", 1, "messages.1.content.0.thinking.signature: Field required"),
        ),
    ],
)
def test_a_form_that_is_refused_is_mended_and_stays_mended(kind, history, bad, times, text):
    model = refusing(lambda prompt: repr(prompt).count(bad) >= times, text)
    graph = agent(model, kind)
    send(graph, [user("Start."), *history, user("On.")])
    send(graph, "And on.")
    assert len(model.prompts) == 3
    assert "Start." in text_of(model.prompts[-1])
    assert_valid(model.prompts[-1])


@pytest.mark.parametrize(
    ("text", "is_kind"),
    [
        (
            "the input token count is 1251225 but model only supports up to 1048576",
            errors.is_too_long,
        ),
        ("The number of tokens to keep is greater than the context length", errors.is_too_long),
        ("`inputs` must have less than 2048 tokens. Given: 2233", errors.is_too_long),
        ("max_tokens must be at least 1, got -186.", errors.is_too_long),
        ("上下文过长", errors.is_too_long),
        ("Request payload size exceeds the limit: 4194304 bytes.", errors.is_too_heavy),
        ("Exceeded limit on max bytes to request body : 6291456", errors.is_too_heavy),
        ("Exceeded maximum number of images (50) allowed", errors.has_too_much_media),
        ("You can't include more than 5 documents in a request.", errors.has_too_much_media),
        ("dimensions exceed max allowed size for many-image requests", errors.has_too_much_media),
    ],
)
def test_other_providers_wordings_are_read(text, is_kind):
    assert is_kind(refusal(text, 400))
    assert not is_kind(refusal(text, 503))


@pytest.mark.parametrize("limits", [{"max_images": 5}, {"max_bytes": 560_000}])
def test_old_attachments_give_way_in_batches_before_any_refusal(limits):
    model = scripted()
    graph = build_agent(model, [], None, 900_000, budget=limits, checkpointer=InMemorySaver())
    for turn in range(9):
        state = send(graph, [user([{"type": "text", "text": f"n{turn}"}, photo(100_000 + turn)])])
        assert photos(model.prompts[-1])[-1] == photo(100_000 + turn)
    assert [len(photos(prompt)) for prompt in model.prompts] == [1, 2, 3, 4, 5, 3, 4, 5, 3]
    assert "n0" in text_of(model.prompts[-1])
    assert len(photos(state["messages"])) == 9


def test_one_result_with_too_many_images_keeps_as_many_as_fit():
    messages = [user("Look."), *called("c", [photo(n) for n in range(4, 12)])]
    prompt = prompt_after([Trim(Budget(900_000, max_images=5))], messages)
    assert photos(prompt) == [photo(n) for n in range(7, 12)]


def test_an_image_in_claudes_form_of_a_result_leaves_the_result_in_place():
    block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    result = user([{"type": "tool_result", "tool_use_id": "c", "content": [block]}])
    messages = [user("Look."), called("c")[0], result, reply("Seen."), user([photo()])]
    assert "left out" in repr(prompt_after([Trim(Budget(900_000, max_images=1))], messages)[2])


def test_a_refusal_for_weight_keeps_the_last_image_of_a_message():
    model = refusing(lambda prompt: len(photos(prompt)) > 1, "Request Entity Too Large")
    send(agent(model), [user([photo(300_000), photo(300_004)])])
    assert photos(model.prompts[-1]) == [photo(300_004)]


def test_old_images_give_way_before_old_text_when_tokens_run_out():
    turns = [
        m
        for n in range(4)
        for m in (user([{"type": "text", "text": f"n{n}"}, photo()]), reply("."))
    ]
    prompt = prompt_after([Trim(Budget(4000))], [*turns, user("And?")])
    assert len(photos(prompt)) == 1
    assert "n0" in text_of(prompt)


def test_what_a_server_tool_sealed_or_fetched_is_not_read_as_text():
    data = base64.b64encode(bytes(range(256)) * 1200).decode()
    source = {"type": "base64", "media_type": "application/pdf", "data": data}
    for provider in ({}, {"model_provider": "anthropic"}):
        for block, most in (
            (
                {
                    "type": "web_fetch_tool_result",
                    "tool_use_id": "s",
                    "content": {"content": {"source": source}},
                },
                10_000,
            ),
            (
                {
                    "type": "web_search_tool_result",
                    "tool_use_id": "s",
                    "content": [{"encrypted_content": data[:5000]}],
                },
                1100,
            ),
            ({"type": "redacted_thinking", "data": data[:5000]}, 1100),
        ):
            message = reply([block], response_metadata=provider)
            assert 900 < Budget(900_000).counter.part(message) < most
            assert data[:20] not in plain(message)


def test_a_result_for_running_code_is_sent_whole_and_costs_nothing():
    caller = {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}
    use = {"type": "tool_use", "id": "c", "name": "ls", "input": {}, "caller": caller}
    model, rows = scripted(), words(9000)
    send(agent(model, limit=2000), [user("Sum them."), *called("c", rows, [use])])
    assert model.prompts[0][-1].text == rows


def test_deferred_tools_cost_nothing_and_all_are_sent():
    options = {"description": words(100), "extras": {"defer_loading": True}}
    tools = [StructuredTool.from_function(ls, name=f"t{n}", **options) for n in range(140)]
    build_agent(model := scripted(), tools, None, 2000).invoke({"messages": "Hi."})
    assert len(model.offered[0]) == 140 + 2


def test_a_message_that_grew_in_place_is_counted_again():
    budget, messages = (
        Budget(1000),
        [user([{"type": "text", "text": "Hi."}]), reply("."), user("?")],
    )
    assert len(prompt_after([Trim(budget)], messages)) == 3
    messages[0].content.append({"type": "text", "text": words(3000)})
    assert budget.count(prompt_after([Trim(budget)], messages)) <= 1000


@kinds
def test_the_turn_after_a_request_that_cannot_fit_is_answered(kind):
    graph = agent(model := scripted(), kind, 1500)
    send(graph, [*chat(2), user("Hi.")])
    with pytest.raises(BudgetError):
        send(graph, words(3000))
    assert send(graph, "Shorter, then.")["messages"][-1].text == "OK."
    assert Budget(1500).count(model.prompts[-1]) <= 1500
