import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_openai_messages,
    messages_to_dict,
)

from lg_context import Budget
from lg_context.replay import files
from lg_context.replay.recording import Notes, TranscriptError

CALLS = [{"name": "cat", "args": {"path": name}, "id": name} for name in ("a.py", "b.py")]
CHAT = [
    SystemMessage("Be brief."),
    HumanMessage("Read both: 北京 café"),
    AIMessage("Reading.", tool_calls=CALLS),
    ToolMessage("one", tool_call_id="a.py"),
    ToolMessage("two", tool_call_id="b.py"),
    AIMessage("Done."),
]
OPENAI = convert_to_openai_messages(CHAT)
USES = [{"type": "tool_use", "id": c["id"], "name": "cat", "input": c["args"]} for c in CALLS]
RESULTS = [
    {"type": "tool_result", "tool_use_id": "a.py", "content": "one"},
    {"type": "tool_result", "tool_use_id": "b.py", "content": [{"type": "text", "text": "two"}]},
]
ANTHROPIC = [
    OPENAI[1],
    {"role": "assistant", "content": [{"type": "text", "text": "Reading."}, *USES]},
    {"role": "user", "content": RESULTS},
    OPENAI[5],
]


def item(role, text):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}


RESPONSES = [
    item("user", CHAT[1].text),
    item("assistant", "Reading."),
    *(
        {
            "type": "function_call",
            "call_id": c["id"],
            "name": "cat",
            "arguments": json.dumps(c["args"]),
        }
        for c in CALLS
    ),
    {"type": "function_call_output", "call_id": "a.py", "output": "one"},
    {"type": "function_call_output", "call_id": "b.py", "output": {"content": "two"}},
    item("assistant", "Done."),
]
CODEX = [
    {"type": "session_meta", "payload": {"base_instructions": {"text": "Be brief."}}},
    {"type": "turn_context", "payload": {"model": "gpt-5"}},
    *({"type": "response_item", "payload": each} for each in RESPONSES),
]


def record(uuid, parent, role, content, reply=None, **more):
    message = {"role": role, "content": content}
    message |= {"id": reply, "type": "message", "stop_reason": None} if reply else {}
    return {"type": role, "uuid": uuid, "parentUuid": parent, "message": message, **more}


# Each block of a reply has a line, and the results of parallel calls branch from their own.
CLAUDE_CODE = [
    record("1", None, "user", CHAT[1].text),
    record("2", "1", "assistant", [{"type": "text", "text": "Reading."}], "m1"),
    record("3", "2", "assistant", USES[:1], "m1"),
    record("4", "3", "user", RESULTS[:1]),
    record("5", "3", "assistant", USES[1:], "m1"),
    record("6", "5", "user", RESULTS[1:]),
    record("7", "6", "assistant", "Done.", "m2"),
]


def lines(items, end="\n"):
    return "".join(json.dumps(each, ensure_ascii=False) + end for each in items)


def read(data):
    data = data if isinstance(data, str | bytes) else json.dumps(data)
    notes = Notes()
    found = files.read(io.BytesIO(data.encode() if isinstance(data, str) else data), notes)
    return files.without_repeats(found, notes), "\n".join(notes.lines())


def said(recording):
    return [message.model_copy(update={"id": None}) for message in recording.messages]


@pytest.mark.parametrize(
    "data",
    [
        OPENAI,
        lines(OPENAI),
        lines(OPENAI, "\r\n\r\n").encode("utf-8-sig"),
        json.dumps(OPENAI, indent=2, ensure_ascii=False).encode("utf-16"),
        {"model": "any", "messages": OPENAI},
        [{"task": 1, "traj": OPENAI}],
        {"history": [{**m, "message_type": "x", "agent": "main"} for m in OPENAI], "info": {}},
        {"request": {"messages": OPENAI[:-1]}, "response": {"choices": [{"message": OPENAI[-1]}]}},
        {"values": {"messages": [m.model_dump() for m in CHAT]}},
        messages_to_dict(CHAT),
        lines(map(dumpd, CHAT)),
        {"system": "Be brief.", "messages": ANTHROPIC},
        {"system": [{"type": "text", "text": "Be brief."}], "messages": ANTHROPIC},
        {"instructions": "Be brief.", "input": RESPONSES[:-1], "output": RESPONSES[-1:]},
        lines(CODEX),
        lines(CODEX, "\r"),
        lines([{"system": "Be brief.", "messages": ANTHROPIC[:-1]}, ANTHROPIC[-1]]),
        [
            {"instructions": "Be brief.", "input": CHAT[1].text},
            {"id": "r1", "output": RESPONSES[1:4]},
            {"previous_response_id": "r1", "input": RESPONSES[4:6], "output": RESPONSES[6:]},
        ],
    ],
    ids=range(18),
)
def test_every_form_gives_the_same_messages(data):
    [recording], notes = read(data)
    assert (said(recording), notes) == (CHAT, "")


def test_claude_codes_lines_are_joined_into_its_replies():
    [recording], notes = read(lines(CLAUDE_CODE))
    assert (said(recording), notes) == (CHAT[1:], "")


def test_what_claude_code_logs_beside_the_chat_is_named_or_replayed_apart():
    side = {"isSidechain": True}
    found, notes = read(
        lines(
            [
                {"type": "file-history-snapshot"},
                *CLAUDE_CODE,
                record("s1", None, "user", "Search.", **side),
                record("s2", "s1", "assistant", "Found.", "m3", **side),
                record("8", "7", "user", "A typo"),
                record("9", "8", "assistant", "What?", "m4"),
                record("10", "7", "user", "Thanks."),
                {"type": "system", "uuid": "11", "parentUuid": None, "logicalParentUuid": "10"},
                record("12", "11", "user", "The summary", isCompactSummary=True),
                record("13", "12", "assistant", "Welcome.", "m5"),
                CLAUDE_CODE[0],
                {"attachment": {"type": "queued_command", "prompt": "Bye."}, "parentUuid": "13"},
            ]
        )
    )
    assert said(found[0])[:5] == CHAT[1:]
    assert [m.text for m in found[0].messages[5:]] == ["Thanks.", "Welcome.", "Bye."]
    assert said(found[1]) == [HumanMessage("Search."), AIMessage("Found.")]
    for part in ('"file-history-snapshot"', "before it: line 11, line 12", "notice: line 15", "17"):
        assert part in notes


def test_a_turn_that_codex_rolled_back_is_left_out():
    undone = [{"type": "response_item", "payload": item(r, "Oops")} for r in ("user", "assistant")]
    back = {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}}
    [recording], notes = read(lines([*CODEX, *undone, back, {"type": "compacted"}]))
    assert (said(recording), set(recording.models.values())) == (CHAT, {"gpt-5"})
    assert "line 10, line 11" in notes
    assert '"compacted"' in notes


def test_a_log_of_growing_requests_is_one_conversation_and_equal_ones_are_two():
    found, notes = read(lines({"messages": OPENAI[:end]} for end in (2, 6, 5, 6)))
    assert list(map(said, found)) == [CHAT, CHAT]
    assert "message 2 of line 1, message 5 of line 3" in notes


TEXT = "some words " * 200


@pytest.mark.parametrize(
    "reply",
    [
        {"role": "assistant", "refusal": TEXT},
        {"role": "assistant", "audio": {"id": "a", "transcript": TEXT}},
        {"role": "assistant", "content": None, "reasoning_content": TEXT},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": TEXT}]},
        {"role": "assistant", "function_call": {"name": "f", "arguments": "{" + TEXT}},
        {"role": "assistant", "tool_calls": [{"id": "1", "custom": {"name": "f", "input": TEXT}}]},
        {"type": "custom_tool_call", "call_id": "1", "name": "f", "input": TEXT},
        {"type": "local_shell_call", "call_id": "1", "action": {"command": [TEXT]}},
        {"type": "web_search_call", "id": "1", "action": {"query": TEXT}},
        {"type": "reasoning", "summary": [], "encrypted_content": "x" * 2500},
    ],
    ids=range(10),
)
def test_a_reply_with_no_plain_content_is_counted(reply):
    [recording], notes = read([OPENAI[1], reply])
    assert 400 < Budget(1).counter.part(recording.messages[1]) < 700
    assert "Left out" not in notes


def test_an_image_is_counted_as_one_and_not_as_its_base64():
    image = {"type": "input_image", "image_url": "data:image/png;base64," + "QUJD" * 50_000}
    [recording], _ = read([{"role": "user", "content": [image]}])
    assert Budget(1).counter.part(recording.messages[0]) < 2000


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"role": "user", "content": "SECRET', "not JSON"),
        ('{"role": "SECRET", "content": ""}', "its role"),
        ('{"type": "SECRET text"}', "type unknown"),
        ('{"type": "item_reference"}', '"item_reference"'),
        ('{"role": "user", "text": "SECRET"}', 'no "content"'),
        ('{"role": "tool", "content": "SECRET"}', "no open call"),
        ('{"role": "assistant", "tool_calls": ["SECRET"]}', "no known form"),
        ('"SECRET"', "no object"),
        ('{"role": "user", "content": ' + "[" * 300 + "]" * 300 + "}", "nests over"),
    ],
    ids=range(9),
)
def test_an_unreadable_part_is_named_by_its_line_and_the_rest_is_read(line, cause):
    [recording], notes = read(lines(OPENAI) + line)
    assert said(recording) == CHAT
    assert cause in notes
    assert notes.endswith(": line 7.")
    assert "SECRET" not in notes


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (json.dumps(OPENAI, indent=1)[:-9], "is not JSON"),
        (lines(OPENAI).encode("gb18030"), "UTF-8"),
        ('{"name": "SECRET"}', "Expected a list of messages"),
        ("[" * 100_000, "nests over"),
    ],
    ids=range(4),
)
def test_a_file_that_is_no_transcript_is_refused(data, cause):
    with pytest.raises(TranscriptError, match=cause):
        read(data)


@pytest.mark.parametrize(("limit", "cause"), [("MAX_BYTES", "MB"), ("MAX_MESSAGES", "messages")])
def test_a_file_past_a_limit_is_refused(monkeypatch, limit, cause):
    monkeypatch.setattr(files, limit, 3)
    with pytest.raises(TranscriptError, match=f"over .* {cause}. Split it"):
        read(OPENAI)


NAMES = """
role type content tool_calls function name arguments args id tool_call_id data messages lc user
assistant tool ai text image image_url base64 reasoning kwargs {} remove message payload uuid
response_item tool_result tool_use output call_id function_call input system tools parentUuid
"""
names = st.sampled_from(NAMES.split())
values = st.recursive(
    st.none() | st.integers(-1, 2) | names | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=4),
    max_leaves=8,
)


def objects_in(value):
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] * isinstance(value, dict) + [each for p in parts for each in objects_in(p)]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from([OPENAI, ANTHROPIC, CODEX, CLAUDE_CODE]), st.integers(0, 99), names, values)
def test_a_damaged_transcript_gives_messages_that_can_be_counted(clean, at, key, value):
    objects = objects_in(data := json.loads(json.dumps(clean)))
    objects[at % len(objects)][key] = value
    for recording in read(data)[0]:
        assert len({message.id for message in recording.messages}) == len(recording.messages)
        assert Budget(1).count(recording.messages) > 0
