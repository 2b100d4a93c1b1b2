import io
import json
import re

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.load import dumpd
from langchain_core.messages import SystemMessage, convert_to_openai_messages, messages_to_dict

from lg_context import Budget
from lg_context.cli import main, transcript
from tests.support import chat, reply, steps, user

MESSAGES = [SystemMessage("Be brief."), *chat(12), user("北京 café"), *steps(8), reply("Done.")]
OPENAI = convert_to_openai_messages(MESSAGES)


def lines(items, end="\n"):
    return "".join(json.dumps(item, ensure_ascii=False) + end for item in items)


def replay(data, *options):
    data = data.encode() if isinstance(data, str) else data
    arguments = ["replay", "-", "--max-input-tokens", "1200", *options]
    return CliRunner().invoke(main, arguments, input=data)


def test_each_reply_is_a_call_counted_with_and_without_management():
    calls = json.loads(replay(json.dumps(OPENAI), "--json").output)["calls"]
    replies = [at for at, message in enumerate(MESSAGES) if message.type == "ai"]
    whole = [Budget(1).count(MESSAGES[:at]) for at in replies]
    assert [call["unmanaged_tokens"] for call in calls] == whole
    assert max(call["tokens"] for call in calls) <= 1200 < whole[-1]
    assert any("summarize" in call["freed_by"] for call in calls)


@pytest.mark.parametrize(
    "data",
    [
        lines(OPENAI),
        lines(OPENAI, "\r\n\r\n").encode("utf-8-sig"),
        json.dumps(OPENAI, indent=2, ensure_ascii=False).encode("utf-16"),
        json.dumps({"model": "any", "messages": OPENAI}),
        json.dumps([{"task": 1, "traj": OPENAI}]),
        json.dumps({"values": {"messages": [m.model_dump() for m in MESSAGES]}}),
        json.dumps(messages_to_dict(MESSAGES)),
        lines(map(dumpd, MESSAGES)),
    ],
    ids=range(8),
)
def test_every_way_to_save_a_transcript_gives_the_same_result(data):
    assert replay(data, "--json").output == replay(json.dumps(OPENAI), "--json").output


def test_each_line_may_be_a_conversation_of_its_own():
    one, two = (
        json.loads(replay(lines([{"messages": OPENAI}] * n), "--json").output) for n in (1, 2)
    )
    assert two["calls"] == 2 * one["calls"]


def test_arguments_that_are_not_json_are_still_counted():
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{oops " * 50}}
    made = [{"role": "assistant", "tool_calls": [call]}, {"role": "assistant", "content": "Hm."}]
    calls = json.loads(replay(lines([OPENAI[1], *made]), "--json").output)["calls"]
    assert calls[1]["tokens"] > calls[0]["tokens"] + 50


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "no messages"),
        (lines(OPENAI[:2]), "no reply"),
        (lines(OPENAI[:2]) + '{"role": "user", "content": "SECRET', "Line 3"),
        (lines(OPENAI).encode("gb18030"), "UTF-8"),
        ('{"name": "SECRET"}', "Expected a list of messages"),
        (lines([OPENAI[1], {"role": "SECRET", "content": ""}]), "Message 2 has an unknown role"),
        (lines([OPENAI[1], {"role": "user", "text": "SECRET"}]), 'Message 2 has no "content"'),
        (lines([OPENAI[1], {"role": "tool", "content": "SECRET"}]), "tool_call_id"),
        (lines([{"role": "user", "content": "SECRET " * 3000}, OPENAI[2]]), "--max-input-tokens"),
        ("[" * 100_000, "nests over"),
        ('{"role": "user", "content": ' + "[" * 300 + "]" * 300 + "}", "nests over"),
    ],
    ids=range(11),
)
def test_bad_input_is_named_and_never_quoted(data, cause):
    result = replay(data)
    assert result.exit_code == 1
    assert cause in result.output
    assert "SECRET" not in result.output


@pytest.mark.parametrize(("limit", "cause"), [("MAX_BYTES", "MB"), ("MAX_MESSAGES", "messages")])
def test_a_file_past_a_limit_is_refused(monkeypatch, limit, cause):
    monkeypatch.setattr(transcript, limit, 10)
    assert re.search(f"over .* {cause}. Split it", replay(lines(OPENAI)).output)


KEYS = "role type content tool_calls function name arguments args id tool_call_id data messages lc"
WORDS = "user assistant tool ai text image image_url base64 reasoning constructor kwargs {} remove"
names = st.sampled_from(f"{KEYS} {WORDS}".split())
values = st.recursive(
    st.none() | st.integers(-1, 2) | names | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=4),
    max_leaves=12,
)
damage = st.tuples(st.integers(25, 29), names, values)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(damage, min_size=1, max_size=2))
def test_a_damaged_transcript_is_replayed_or_refused(changes):
    items = [dict(item) for item in OPENAI[:30]]
    for at, key, value in changes:
        items[at][key] = value
    result = replay(json.dumps(items[25:]))
    assert result.exit_code == 0 or result.output.startswith("Error: "), result.exception


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(values.map(lambda value: json.dumps(value).encode()) | st.binary(max_size=30))
def test_any_bytes_are_read_as_messages_or_refused(data):
    try:
        conversations = transcript.read_conversations(io.BytesIO(data))
    except transcript.TranscriptError:
        return
    assert all(message.id for conversation in conversations for message in conversation)


def test_the_plot_is_drawn(tmp_path):
    assert replay(lines(OPENAI), "--plot", tmp_path / "cost.png").exit_code == 0
    assert (tmp_path / "cost.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_shows_the_savings_and_the_erasure():
    output = CliRunner().invoke(main, ["demo"]).output
    assert "scripted" in output
    assert int(re.search(r"Billed.*\((\d+)%\)", output)[1]) < 100
    assert int(re.search(r"SqliteSaver: +(\d+) of", output)[1]) > 100
    assert re.search(r"PurgingCheckpointer: 0 of \d+ checkpoints hold it; 0 copies", output)
