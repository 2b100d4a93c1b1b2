import base64
import json
import os
import random
import subprocess
import sys
import threading
import uuid

import pytest
from langchain_core.messages import AIMessage, SystemMessage

from lg_context import Budget, BudgetError, Summarize, Trim
from lg_context.window.tokens import counter, tokenizer
from tests.support import assert_valid, chat, pipeline, prompt_after, scripted, send, step, user

count = Budget(1).count
rng = random.Random(0)
# Each with its size in o200k_base.
SAMPLES = {
    "english": ("The committee postponed its decision until the auditors had finished. " * 20, 221),
    "chinese": ("我想找一家人均消费在一百元左右的餐馆，最好离故宫近一点。" * 20, 441),
    "japanese": ("来週の会議の資料を金曜日までに送っていただけますか。" * 20, 380),
    "korean": ("다음 주 회의 자료를 금요일까지 보내 주시겠어요? " * 20, 302),
    "russian": ("Пришлите, пожалуйста, материалы к совещанию до пятницы. " * 20, 321),
    "hindi": ("कृपया शुक्रवार तक बैठक की सामग्री भेज दीजिए। " * 20, 262),
    "emoji": ("🧑‍🚀🦩🫠" * 40, 480),
    "code": ("    if self._items[i].max_len >= 0x1F:\n        return fooBar(x, y)\n" * 20, 480),
    "base64": (base64.b64encode(rng.randbytes(900)).decode(), 819),
    "json": (
        json.dumps([{"id": str(uuid.UUID(int=rng.getrandbits(128)))} for _ in range(20)]),
        542,
    ),
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_the_estimate_errs_high_in_every_script(kind):
    text, real = SAMPLES[kind]
    assert real <= tokenizer.estimate(text) <= 4 * real
    assert count([user(text)]) >= real


@pytest.mark.skipif("TIKTOKEN_CACHE_DIR" not in os.environ, reason="needs tiktoken's vocabulary")
@pytest.mark.parametrize("kind", SAMPLES)
def test_with_the_vocabulary_the_count_is_exact(kind):
    text, real = SAMPLES[kind]
    assert Budget(1).counter.text(text) == real


def test_a_vocabulary_that_never_loads_does_not_hang_counting(monkeypatch):
    release = threading.Event()
    monkeypatch.delenv("LG_CONTEXT_TOKENIZER", raising=False)
    monkeypatch.setattr(tokenizer, "LOAD_SECONDS", 0.05)
    monkeypatch.setattr("tiktoken.get_encoding", lambda name: release.wait(60))
    assert tokenizer.Tokenizer().counter() is tokenizer.estimate
    release.set()


def test_importing_the_package_loads_nothing_heavy():
    code = (
        "import sys; from lg_context import PurgingCheckpointer, ResponseCache, build_agent;"
        "print(sorted({'numpy', 'tiktoken', 'psycopg', 'langchain', 'pypdf'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_special_marker_is_counted_as_plain_text():
    assert count([user("<|endoftext|>" * 10)]) > 40


def test_arguments_and_reasoning_are_counted():
    text, real = SAMPLES["english"]
    thinking = AIMessage([{"type": "reasoning", "reasoning": text}])
    beside = AIMessage("", additional_kwargs={"reasoning_content": text})
    for messages in (step("ok", args={"text": text}), [thinking], [beside]):
        assert count(messages) > real


def test_the_system_prompt_and_tool_schemas_take_their_share():
    text = SAMPLES["english"][0]
    tools = [{"name": f"tool{n}", "description": text[:300], "parameters": {}} for n in range(30)]
    budget = Budget(7000, system_prompt=text * 9, tools=tools)
    assert budget.count([]) > 3500
    prompt = prompt_after([Trim(budget)], [*chat(50), user("Now?")])
    assert budget.count(prompt) <= 7000
    assert count(prompt) < 3500


def test_a_message_is_counted_once_and_again_only_if_it_changes(monkeypatch):
    budget, counted, text = Budget(1500), [], counter.Counter.text
    monkeypatch.setattr(counter.Counter, "text", lambda s, t: counted.append(t) or text(s, t))
    graph = pipeline(Summarize(scripted("notes"), budget), Trim(budget), model=scripted())
    messages = chat(30)[::2]
    for message in messages:
        send(graph, [message])
    assert {counted.count(message.text) for message in messages} == {1}
    before = budget.count(messages[:1])
    messages[0].content *= 3
    assert budget.count(messages[:1]) > 2 * before


@pytest.mark.parametrize("how", ["sync", "async"])
def test_the_users_counter_is_only_given_valid_conversations(how):
    def strict(messages):
        assert_valid(messages)
        assert all(message.content or message.tool_calls for message in messages)
        assert how == "sync" or threading.current_thread() is not threading.main_thread()
        return sum(len(message.text) for message in messages)

    budget, model = Budget(3000, token_counter=strict), scripted()
    messages = [SystemMessage("Rules."), *chat(20), user("Go."), *step("x" * 9000, "y")]
    send(pipeline(Summarize(None, budget), Trim(budget), model=model), messages, how)
    assert 500 < sum(len(message.text) for message in model.prompts[0]) <= 3000


def test_a_profile_gives_the_window_less_room_for_the_reply():
    model = scripted(profile={"max_input_tokens": 100_000, "max_output_tokens": 8000})
    assert Budget(model=model).limit == 92_000
    assert Budget(model=model.bind(max_tokens=500)).limit == 99_500
    assert Budget(8000, model=model).limit == 8000
    assert Budget(8000, reply_tokens=1000).limit == 7000


def test_an_impossible_budget_fails_with_both_sizes():
    with pytest.raises(BudgetError, match=r"2,000.*1,000"):
        Budget(1000, reply_tokens=2000)


@pytest.mark.parametrize("size", [None, 0, -5, "8000", 0.8, True])
def test_a_bad_size_fails_at_construction(size):
    with pytest.raises(ValueError, match="max_input_tokens"):
        Budget(size)
