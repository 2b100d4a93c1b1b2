import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.chat_models import init_chat_model
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import ConfigurableField, RunnableLambda
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from lg_context.cache import keys
from lg_context.cache.digests import digest
from lg_context.cache.keys import Keys
from lg_context.cache.model_settings import describe
from lg_context.scripted import ScriptedModel


def key(*messages, turns=None):
    return Keys(turns).make(b"", b"", [*messages, HumanMessage("Next?")], None).exact


def model_key(model, /, **configurable):
    return digest(describe(model, {"configurable": configurable}))


def openai(**options):
    return ChatOpenAI(**{"model": "gpt-4o", "api_key": "unused", **options})


def test_every_setting_of_the_model_is_in_the_key():
    class Answer(BaseModel):
        text: str

    class Custom(ScriptedModel):
        top_p: float

    base = openai()
    models = [
        base,
        base.model_copy(update={"temperature": 0.5}),
        openai(model="gpt-4o-mini"),
        openai(base_url="https://example.invalid"),
        openai(reasoning_effort="low"),
        base.bind(stop=["."]),
        base.bind(response_format=Answer),
        base.bind_tools([Answer]),
        base.with_fallbacks([openai(seed=1)]),
        ChatAnthropic(model="claude", api_key="unused"),
        ChatAnthropic(model="claude", api_key="unused", top_k=3),
        Custom(top_p=0.1),
        Custom(top_p=0.2),
    ]
    assert len(set(map(model_key, models))) == len(models)


def test_how_the_model_is_reached_is_not_in_the_key():
    same = [openai(), openai(api_key="other", timeout=5, max_retries=9), openai().with_retry()]
    assert len(set(map(model_key, same))) == 1


def test_a_model_chosen_by_the_run_s_config_is_in_the_key():
    tunable = openai().configurable_fields(temperature=ConfigurableField("heat"))
    assert model_key(tunable, heat=0) != model_key(tunable, heat=1)
    chosen = init_chat_model()
    assert model_key(chosen, model="openai:a") != model_key(chosen, model="openai:b")
    assert model_key(chosen, model="openai:a", thread_id=1) == model_key(chosen, model="openai:a")


def test_a_runnable_that_hides_its_model_is_refused():
    with pytest.raises(TypeError, match="Give it the chat model"):
        describe(RunnableLambda(str), {})


def test_tool_calls_count_by_position_and_not_by_id():
    def step(first, second, answered):
        calls = [{"name": "f", "args": {"x": x}, "id": i} for x, i in enumerate((first, second))]
        blocks = [{"type": "tool_use", "id": call["id"]} for call in calls]
        return AIMessage(blocks, tool_calls=calls), ToolMessage("1", tool_call_id=answered)

    assert key(*step("a", "b", "a")) == key(*step("x", "y", "x")) != key(*step("a", "b", "b"))


def test_roles_names_boundaries_and_attachments_are_in_the_key():
    prompts = [
        [HumanMessage("ab")],
        [HumanMessage("a"), HumanMessage("b")],
        [HumanMessage("ab", name="ada")],
        [SystemMessage("ab")],
        [AIMessage("ab")],
        *([HumanMessage([{"type": "file", "source_type": "id", "id": i}])] for i in "12"),
        *([HumanMessage([{"type": "image", "base64": data}])] for data in "12"),
    ]
    assert len({key(*prompt) for prompt in prompts}) == len(prompts)


def test_a_reply_s_ids_and_reasoning_are_not_in_the_key():
    blocks = [{"type": "reasoning", "id": "rs_1"}, {"type": "text", "text": "Hi", "id": "msg_1"}]
    assert key(AIMessage(blocks, additional_kwargs={"refusal": None})) == key(AIMessage("Hi"))


def test_turns_narrows_the_key_but_keeps_system_messages():
    def chat(rules, first, second):
        return SystemMessage(rules), HumanMessage(first), AIMessage("OK"), HumanMessage(second)

    narrowed = [key(*chat(*texts), turns=2) for texts in ("abc", "axc", "abx", "xbc")]
    assert [other == narrowed[0] for other in narrowed[1:]] == [True, False, False]


def test_a_thread_s_messages_are_serialized_once(monkeypatch):
    encoded, maker = [], Keys(None)
    monkeypatch.setattr(keys, "encode", lambda value: encoded.append(value) or b"")
    for size in (100, 102, 104):
        maker.make(b"", b"", [HumanMessage(str(n)) for n in range(size)], "t")
    assert len(encoded) == 103


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["add", "drop", "edit", "mutate"]), st.integers(0, 9))))
def test_a_remembered_key_equals_a_fresh_one_after_any_edits(edits):
    maker = Keys(None)
    chat = [HumanMessage([{"type": "text", "text": str(n)}], id=str(n)) for n in range(12)]
    for step, (edit, at) in enumerate([("add", 0), *edits]):
        at %= len(chat)
        if edit == "mutate":
            chat[at].content[0]["text"] += "!"
        elif edit == "drop" and len(chat) > 1:
            del chat[at]
        elif edit == "edit":
            chat[at] = HumanMessage([{"type": "text", "text": f"edit {step}"}], id=chat[at].id)
        else:
            chat.append(HumanMessage([{"type": "text", "text": f"new {step}"}]))
        assert maker.make(b"", b"", chat, "t") == Keys(None).make(b"", b"", chat, None)
