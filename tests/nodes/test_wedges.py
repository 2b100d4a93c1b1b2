"""No message and no error leaves a thread unable to go on."""

from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.runnables import ConfigurableField
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from lg_context import (
    Budget,
    ContextMiddleware,
    PurgingCheckpointer,
    ResponseCache,
    Trim,
    build_agent,
    model_input,
)
from lg_context.window.providers.errors import is_bad_media, is_too_long
from tests.support import (
    THREAD,
    assert_valid,
    chat,
    new_id,
    reply,
    scripted,
    send,
    step,
    text_of,
    user,
    words,
)

kinds = pytest.mark.parametrize("kind", ["agent", "middleware"])
SEARCHING = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}


def ls() -> str:
    """List files."""
    return "a.txt"


def agent(model, kind="agent", limit=50_000, summarizer=None):
    if kind == "agent":
        return build_agent(model, [ls], None, limit, summarizer, checkpointer=InMemorySaver())
    managed = [ContextMiddleware(limit, summarizer=summarizer)]
    return create_agent(model, [ls], middleware=managed, checkpointer=InMemorySaver())


def shown(*messages):
    return model_input({"messages": list(messages), "lg_context": {}})


def in_order(*replies):
    left = list(replies)
    return scripted(lambda _: left.pop(0) if left else "Done.")


def refusal(text, status=None):
    error = RuntimeError(text)
    error.response = SimpleNamespace(status_code=status)
    return error


def photo(size=100):
    return {"type": "image", "base64": "A" * size, "mime_type": "image/png"}


def photos(prompt):
    return [b for m in prompt for b in m.content_blocks if b["type"] == "image"]


def malformed(id_="bad"):
    call = {"name": "ls", "args": '{"pa', "id": id_, "error": "Unterminated string"}
    return AIMessage("", invalid_tool_calls=[call])


@kinds
@pytest.mark.parametrize("id_", ["bad", "", None])
def test_a_malformed_call_is_answered_with_its_error_and_the_model_tries_again(kind, id_):
    graph = agent(model := in_order(malformed(id_)), kind)
    assert [m.text for m in send(graph, "List them.")["messages"]] == ["List them.", "", "Done."]
    assert "Unterminated string" in model.prompts[1][-1].text
    assert send(graph, "Thanks.")["messages"][-1].text == "Done."
    for prompt in model.prompts:
        assert_valid(prompt)


def test_a_model_that_is_always_malformed_is_asked_a_bounded_number_of_times():
    send(agent(model := scripted(lambda _: malformed(new_id()))), "List them.")
    assert len(model.prompts) == 4


@pytest.mark.parametrize("ids", [["a", "a", "b"], ["", "", ""], [None, "a", None]])
def test_calls_with_repeated_empty_or_missing_ids_keep_their_results(ids):
    made = reply("", tool_calls=[{"name": "ls", "args": {"n": n}, "id": ids[n]} for n in range(3)])
    results = [ToolMessage(f"r{n}", tool_call_id=ids[n] or "", id=new_id()) for n in range(3)]
    assert_valid(prompt := shown(user("Go."), made, *results))
    given = {call["id"]: f"r{call['args']['n']}" for call in prompt[1].tool_calls}
    assert {result.tool_call_id: result.text for result in prompt[2:]} == given


def test_a_late_result_takes_the_place_of_its_placeholder():
    made, placeholder = step("Sent to the browser.")
    late = ToolMessage("The user declined.", tool_call_id=placeholder.tool_call_id, id=new_id())
    assert shown(user("Go."), made, placeholder, late)[1:] == [made, late]


@pytest.mark.parametrize("content", ["", " \n", [], [{"type": "text", "text": ""}]])
def test_an_empty_reply_is_left_out(content):
    prompt = shown(user("Hello?"), reply(content), user("Anyone?"))
    assert [message.text for message in prompt] == ["Hello?", "Noted.", "Anyone?"]


@kinds
def test_a_paused_turn_is_sent_back_as_it_is(kind):
    paused = AIMessage([SEARCHING], response_metadata={"stop_reason": "pause_turn"})
    model = in_order(paused, AIMessage([FOUND, {"type": "text", "text": "Found."}]))
    graph = agent(model, kind)
    assert send(graph, "Search.")["messages"][-1].text == "Found."
    assert model.prompts[1][-1].content == [SEARCHING]
    send(graph, "Thanks.")
    assert [message.type for message in model.prompts[-1]] == ["human", "ai", "ai", "human"]


@pytest.mark.parametrize("half", [SEARCHING, FOUND])
def test_half_of_a_server_call_is_left_out(half):
    said = {"type": "text", "text": "Here."}
    prompt = shown(user("Search."), reply([half, said]), user("And?"))
    assert prompt[1].content == [said]


@kinds
def test_only_the_image_that_the_provider_refuses_is_replaced_by_a_note(kind):
    def script(prompt):
        if any(len(block["base64"]) > 500 for block in photos(prompt)):
            raise refusal("invalid_request_error: image exceeds 5 MB maximum", 400)
        return "Fine."

    graph = agent(model := scripted(script), kind)
    for content in (["One.", photo()], ["Two.", photo(1000)], "Never mind."):
        state = send(graph, [user(content)])
    assert len(model.prompts) == 4
    assert photos(model.prompts[-1]) == [photo()]
    assert "the provider refused it" in text_of(model.prompts[-1])
    assert len(photos(state["messages"])) == 2


@pytest.mark.parametrize(
    "error", [refusal("<html></html>", 413), refusal("Too many images: at most 3", 400)]
)
def test_old_images_give_way_before_any_text(error):
    def script(prompt):
        if len(photos(prompt)) > 3:
            raise error
        return "Fine."

    shots = [m for n in range(6) for m in (user([f"Screen {n}", photo(100_000)]), reply("Seen."))]
    send(agent(model := scripted(script)), [*shots, user("Next?")])
    assert len(photos(model.prompts[-1])) == 1
    assert "Screen 0" in text_of(model.prompts[-1])


@pytest.mark.parametrize(
    ("text", "status", "too_long"),
    [
        ("Please reduce your message size. Tokens per minute: limit 6000", 413, True),
        ("Request too large for this model on tokens per min", 429, True),
        ("ValidationException: Input Tokens Exceeded", 400, True),
        ("Input is too long for requested model.", 400, True),
        ("The prompt is longer than the maximum model length", 400, True),
        ("the input length exceeds the context length", 500, True),
        ("Rate limit exceeded: too many tokens", 429, False),
        ("You have exceeded your token allowance", 403, False),
        ("The pool for the long context window is restarting", 500, False),
        ("Large context requests exceed our capacity just now", 503, False),
        ("context deadline exceeded", None, False),
        ("{'error': {'message': 'Budget has been exceeded!'}}", 400, False),
        ("{'error': {'message': 'max_tokens is too large: 100000'}}", 400, False),
        ("The maximum tokens you requested exceeds the model limit", 400, False),
        ("{'message': \"Invalid 'tools[0].description': string too long\"}", 400, False),
        ("{'code': 'context_length_exceeded'}", 400, True),
        ("The input token count (9) exceeds the maximum number of tokens allowed", 400, True),
    ],
)
def test_a_refusal_for_size_is_told_by_its_status_and_then_its_wording(text, status, too_long):
    assert is_too_long(refusal(text, status)) is too_long


def test_a_limit_that_was_learned_from_one_refusal_wears_off():
    def script(prompt):
        if len(model.prompts) == 1:
            raise refusal("prompt is too long", 400)
        return "Fine."

    graph, sizes = agent(model := scripted(script)), []
    for turns in (10, 20, 60):
        send(graph, [*chat(turns, 100), user("On.")])
        sizes.append(Budget(1).count(model.prompts[-1]))
    assert max(sizes[:2]) < Budget(1).count(model.prompts[0]) < sizes[2] / 4


@pytest.mark.parametrize(
    ("factor", "metadata"),
    [(4, {}), (2.5, {"usage": {"server_tool_use": {"web_search_requests": 2}}})],
)
def test_a_count_of_something_else_does_not_lower_the_limit(factor, metadata):
    def script(prompt):
        tokens = int(factor * Budget(1).count(prompt))
        usage = {"input_tokens": tokens, "output_tokens": 1, "total_tokens": tokens + 1}
        return AIMessage("Fine.", usage_metadata=usage, response_metadata=metadata)

    graph = agent(model := scripted(script), limit=8000)
    send(graph, [*chat(10, 200), user("One.")])
    send(graph, "Two.")
    assert model.prompts[1][:21] == model.prompts[0]


@kinds
async def test_the_summarizers_tokens_reach_no_stream_of_events(kind):
    graph = agent(scripted("The reply."), kind, 4000, notes := scripted(f"NOTES {words(5)}"))
    events = graph.astream_events({"messages": [*chat(40, 100), user("On.")]}, THREAD)
    chunks = [e["data"]["chunk"] async for e in events if e["event"] == "on_chat_model_stream"]
    assert notes.prompts
    assert "".join(chunk.text for chunk in chunks) == "The reply."


@pytest.mark.parametrize(("window", "warnings"), [(4096, 1), (50_000, 0)])
def test_a_provider_that_cuts_the_prompt_silently_is_noticed(window, warnings, caplog):
    def script(prompt):
        tokens = size if (size := Budget(1).count(prompt)) <= window else window // 2
        usage = {"input_tokens": tokens, "output_tokens": 1, "total_tokens": tokens + 1}
        return AIMessage("Fine.", usage_metadata=usage)

    graph = agent(model := scripted(script))
    for _ in range(12):
        send(graph, words(600))
    assert caplog.text.count("truncated") == warnings
    assert sum(Budget(1).count(prompt) > window for prompt in model.prompts) == warnings


def test_ollamas_num_ctx_is_the_window():
    model = scripted(profile={"max_input_tokens": 128_000})
    assert Budget(model=model.bind(num_ctx=4096)).max_input_tokens == 4096


def test_the_schema_of_a_structured_reply_is_counted():
    fields = {f"f{n}": {"type": "string", "description": words(40)} for n in range(30)}
    schema = {"title": "Form", "type": "object", "properties": fields}
    model = scripted(lambda _: reply("", tool_calls=[{"name": "Form", "args": {}, "id": "1"}]))
    graph = create_agent(model, middleware=[ContextMiddleware(4000)], response_format=schema)
    graph.invoke({"messages": [*chat(14, 100), user("Fill it in.")]})
    assert Budget(1, tools=model.offered[0]).count(model.prompts[0]) <= 4000


def test_an_agent_in_a_tool_takes_as_many_steps_as_it_needs():
    inner = build_agent(in_order(*(step("", name="ls")[0] for _ in range(40))), [ls], None, 50_000)

    def delegate() -> str:
        """Hand the work over."""
        return inner.invoke({"messages": "List them."})["messages"][-1].text

    outer = build_agent(in_order(step("", name="delegate")[0]), [delegate], None, 50_000)
    assert outer.invoke({"messages": "Go."})["messages"][-2].text == "Done."


@pytest.mark.parametrize(
    ("text", "status", "is_media"),
    [
        ("Timeout while downloading the link. 'code': 'invalid_image_url'", 400, True),
        ("Unable to download the file. Please verify the URL", 400, True),
        ("The PDF specified is password protected", 400, True),
        ("No endpoints found that support image input", 404, True),
        ("Could not process image", 400, True),
        ("An error occurred while processing. Retry immediately", 500, False),
        ("Invalid request. Please check the documentation", 400, False),
        ("Invalid schema for function 'get_image'", 400, False),
    ],
)
def test_a_refused_attachment_is_told_from_other_errors(text, status, is_media):
    assert is_bad_media(refusal(text, status)) is is_media


def test_a_good_image_is_not_lost_with_a_bad_one():
    bad = []

    def script(prompt):
        if any(block in bad for block in photos(prompt)):
            raise refusal("Could not process image", 400)
        return "Fine."

    graph = agent(model := scripted(script))
    send(graph, [old := user(["One.", photo(100)])])
    bad.append(photo(100))
    send(graph, [user(["Two.", photo(200)])])
    assert photos(model.prompts[-1]) == [photo(200)]
    send(graph, [user(["One, again.", photo(300)], id=old.id), user("And now?")])
    assert photos(model.prompts[-1]) == [photo(300), photo(200)]


def test_a_stored_filler_holds_nothing_of_a_malformed_call():
    bad = reply("", invalid_tool_calls=[{"name": "ls", "args": "k9", "id": "1", "error": "k9 bad"}])
    builder = StateGraph(MessagesState).add_sequence([Trim(Budget(4000), persist=True)])
    graph = builder.add_edge(START, "trim").compile(PurgingCheckpointer(InMemorySaver()))
    assert send(graph, [user("Go."), bad, user("Well?")])["messages"][2].type == "tool"
    graph.update_state(THREAD, {"messages": [RemoveMessage(id=bad.id)]})
    assert "k9" not in repr(list(graph.get_state_history(THREAD)))


def test_a_paused_turn_is_not_cached_in_part(tmp_path):
    paused = AIMessage("Part one.", response_metadata={"stop_reason": "pause_turn"})
    model = in_order(paused, "Part two.")
    graph = build_agent(model, [], None, 4000, cache=ResponseCache(tmp_path / "db", shared=True))
    graph.invoke({"messages": "Tell me."})
    assert graph.invoke({"messages": "Tell me."})["messages"][-1].text == "Done."


@pytest.mark.parametrize("how", ["field", "alternative", "factory"])
def test_a_model_that_the_run_chooses_gets_the_tools(how):
    first, other = scripted("First."), scripted("Other.")
    choice, field = "other", ConfigurableField(id="llm")
    if how == "field":
        model, choice = first.configurable_fields(script=field), lambda _: "Other."
    else:
        given = other if how == "alternative" else lambda: other
        model = first.configurable_alternatives(field, other=given)
    graph = build_agent(model, [ls], None, 4000)
    state = graph.invoke({"messages": "Go."}, {"configurable": {"llm": choice}})
    assert state["messages"][-1].text == "Other."
    assert how == "field" or "ls" in str(other.offered)
