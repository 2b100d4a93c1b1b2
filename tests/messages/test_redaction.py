import base64
import json
import random
import unicodedata
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from lg_context.messages.matching import is_long_enough
from lg_context.messages.redaction import Redactor, recover


def redact(text, value):
    return Redactor([text])(value)


@pytest.mark.parametrize(
    ("text", "before", "after"),
    [
        ("ann@example.com", "Ann@Example.COM, ann%40example.com.", "#, #."),
        ("ann@example.com", "?to=ann%2540example.com&x", "?to=#&x"),
        ("ann@example.com", "<ann&#64;example.com>", "<#>"),
        ("ann@example.com", "joann@example.com jo.ann@example.com ann@example.com.au", None),
        ("Mark", "mark's Markdown, _Mark_, get_mark", "#'s Markdown, _#_, get_mark"),
        (
            "José",
            unicodedata.normalize("NFD", "JOSÉ and Josée"),
            unicodedata.normalize("NFD", "# and Josée"),
        ),
        ("Jose", unicodedata.normalize("NFD", "José"), None),
        ("Straße 5", "STRASSE\n5, strasse+5", "#, #"),
        (
            "4471",
            "密码是４４７１了 4471. 14471 3.4471 4471.50",
            "密码是#了 #. 14471 3.4471 4471.50",
        ),
        ("4471", "550e8400-4471-41d4-a716-446655440000", None),
        ("10.0.0.1", "10.0.0.1:80 10.0.0.12", "#:80 10.0.0.12"),
        (
            "ann@example.com",
            "?q=from+ann%40example.com \x1b[1mann@example.com",
            "?q=from+# \x1b[1m#",
        ),
        ("(415) 555-0134", "+14155550134, 415.555.0134, (415) 555‑0134", "+1#, #, #"),
        ("192.168.100.10", "192.168.100.101", None),
        ("O'Brien", "O’Brien", "#"),
        ("张伟", "我叫张伟啊", "我叫#啊"),
        ("sk-test-4471", "Bearer%20sk-test-4471x", "Bearer%20#x"),
        ("Mark", r"said\nMark", r"said\n#"),
        ("nancy", r"C:\nancy", "C:\\#"),
        (" hunter2\r\n", "is hunter2.", "is #."),
    ],
)
def test_a_text_matches_in_any_spelling_but_not_inside_a_word(text, before, after):
    assert redact(text, before) == (before if after is None else after.replace("#", "[redacted]"))


ESCAPES = [json.dumps, lambda text: json.dumps(text, ensure_ascii=False), quote, quote_plus, ascii]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.text('abZ09 "\\%/\né😀密&@', min_size=4, max_size=12).map(lambda text: f"q{text}q"),
    st.lists(st.sampled_from(ESCAPES), max_size=3),
)
def test_a_text_is_found_under_any_escapes(text, escapes):
    assume(is_long_enough(text) and not (quote_plus in escapes[:-1] and " " in text))
    string = f"({text})"
    for escape in escapes:
        string = escape(string)
    assert redact(text, string).count("[redacted]") == 1
    assert "q" not in redact(text, string)


def test_json_in_a_string_stays_json_with_its_field_names():
    given_ = '{"pin": 4471,  "note": "pin 4471", "mark": "Mark", "n": 14471}'
    after = Redactor(["4471", "mark"])(given_)
    assert after == '{"pin": 0,  "note": "pin [redacted]", "mark": "[redacted]", "n": 14471}'


def test_no_pin_corrupts_a_photo():
    photo = base64.b64encode(
        random.Random(0).randbytes(3000) + base64.b64decode("/4471+AA")
    ).decode()
    url = f"data:image/png;base64,{photo}"
    blocks = [
        {"type": "image", "base64": photo, "mime_type": "image/png"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": photo}},
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "text", "text": json.dumps({"screenshot": photo})},
    ]
    assert "/4471+" in photo
    assert redact("4471", message := HumanMessage(blocks)) is message


def test_names_ids_and_counts_stay_while_the_same_words_go_from_data():
    call = {"name": "search", "args": {"search": "search", "id": "search"}, "id": "search"}
    native = {"type": "tool_use", "name": "search", "input": call["args"], "id": "search"}
    usage = {"input_tokens": 4471, "output_tokens": 1, "total_tokens": 4472}
    asked = AIMessage([native], tool_calls=[call], usage_metadata=usage, id="search")
    result = ToolMessage("search", name="search", tool_call_id="search")
    asked, result, pair = Redactor(["search", "4471", "user"])([asked, result, ("user", "user")])
    args = {"search": "[redacted]", "id": "[redacted]"}
    assert asked.tool_calls == [call | {"args": args, "type": "tool_call"}]
    assert (asked.content, asked.usage_metadata) == ([native | {"input": args}], usage)
    assert (result.name, result.tool_call_id, result.content) == ("search", "search", "[redacted]")
    assert pair == ("user", "[redacted]")


def test_what_no_provider_would_take_redacted_goes_whole():
    image = {"type": "image_url", "image_url": {"url": "https://example.com/mark.png"}}
    message = redact("Mark", HumanMessage([image], name="Mark"))
    assert (message.name, message.content) == (None, [{"type": "text", "text": "[redacted]"}])


def test_a_key_that_is_an_id_is_reported_and_a_word_that_is_one_is_only_counted():
    key, word = Redactor(["sk-test-4471"]), Redactor(["mark"])
    for redactor in (key, word):
        redactor([HumanMessage("", id="sk-test-4471"), HumanMessage("", id="mark")])
    assert (key.remains, word.remains, word.left) == (1, 0, 1)


def test_what_stays_whole_as_a_key_or_in_a_file_is_reported():
    for value in ({"annsmith": 12}, '{"annsmith": 12}', "é annsmith".encode("cp1252")):
        redactor = Redactor(["annsmith"])
        assert (redactor(value) is value, redactor.remains) == (True, 1)


def test_another_process_can_tell_what_was_redacted():
    original = ["ann@example.com or ann%40example.com, [redacted]", "other"]
    redactor = Redactor(["ann@example.com"])
    found = recover(redactor(original), original, redactor.lengths)
    assert found == {"ann@example.com", "ann%40example.com"}
    assert recover(["a [redacted]"], ["an edit"], redactor.lengths) == set()
