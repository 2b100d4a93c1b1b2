"""What counts as a card, an address, an IBAN or a key, and what only looks like one."""

import random
import re
import string
from types import SimpleNamespace

import pytest
from langchain_core.messages import AIMessage
from stdnum import luhn

from lg_context.messages.detectors import KINDS
from lg_context.messages.screen import Screen

ALL = Screen(list(KINDS))
TOKEN = "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=40))


def number(prefix, length):
    body = prefix.ljust(length - 1, "7")
    return body + luhn.calc_check_digit(body)


@pytest.mark.parametrize(
    "secret",
    [
        *("4111111111111111", "4111 1111 1111 1111", "4111-1111-1111-1111", "3782 822463 10005"),
        *(
            "４１１１１１１１１１１１１１１１",
            number("2221", 16),
            number("6759", 12),
            number("4", 19),
        ),
        *(
            "4111  1111.1111 - 1111",
            "4111\u202f1111\u202f1111\u202f1111",
            "DE 89 3704 0044 0532 0130 00",
        ),
        *("jose\u0301@example.com", "nguyễn.văn@3x.com", "ann＠example.com"),
        *("ann@example.com", "o'brien+tag@mail.example.co.uk", "JÜRGEN@münchen.de", "a%40b.org"),
        *("GB82WEST12345698765432", "DE89 3704 0044 0532 0130 00", "nl91abna0417164300"),
        *(f"sk-ant-api03-{TOKEN}", f"sk-proj-{TOKEN}", f"ghp_{TOKEN}", f"AIza{TOKEN[:35]}"),
        *(
            "AKIA" + "B7" * 8,
            f"-----BEGIN RSA PRIVATE KEY-----\n{TOKEN}\n-----END RSA PRIVATE KEY-----",
        ),
    ],
)
@pytest.mark.parametrize(
    "frame", ["{}", "Use {}.", "是{}请", '{{"a": "x\\n{}"}}', "({}) 12/27 and so on"]
)
def test_a_secret_is_replaced_whole_and_nothing_around_it(secret, frame):
    assert ALL(frame.format(secret)) == frame.format("[redacted]")


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("4111 1111 1111 1111 12 27", "[redacted] 12 27"),
        ("No. 2026 4111 1111 1111 1111", "No. 2026 [redacted]"),
        ("visa-card-4111111111111111", "visa-card-[redacted]"),
        ("4111111111111111,5555555555554444", "[redacted],[redacted]"),
        ("BE68 5390 0754 7034 then call", "[redacted] then call"),
        (f"API_KEY={TOKEN}", "API_KEY=[redacted]"),
        (f"Authorization: Bearer {TOKEN}", "Authorization: Bearer [redacted]"),
        (
            f'os.environ["MISTRAL_API_KEY"] = "{TOKEN}"',
            'os.environ["MISTRAL_API_KEY"] = "[redacted]"',
        ),
        (f"**API key:** `{TOKEN}`", "**API key:** `[redacted]`"),
        ({"headers": {"x-api-key": TOKEN}}, {"headers": {"x-api-key": "[redacted]"}}),
        (
            {"order_id": int(number("4", 13)), "n": int(number("4", 13))},
            {"order_id": int(number("4", 13)), "n": 0},
        ),
        ("Jos\xe9, ann@example.com".encode("cp1252"), b"[redacted]"),
        ('{"card": 4111111111111111}', '{"card": 0}'),
    ],
)
def test_a_secret_is_told_from_its_neighbours(text, redacted):
    assert ALL(text) == redacted


@pytest.mark.parametrize(
    "text",
    [
        *("Order 4111111111111112", f"Order {number('1', 16)}", f"Order no. {number('4', 13)}"),
        *("0.4111111111111111", "a4111111111111111f", "12345678-1234-4123-8123-675977777778"),
        *(
            "git@github.com:org/repo.git",
            "q@k.transpose(1)",
            "lodash@4.17.21.tgz",
            '"x\\n@app.route"',
        ),
        *("api_key = config.azureOpenAIApiKey", "auth_token = self.getOAuth2TokenFromCache()"),
        *("npm_config_registry_base64encoded", f"+{number('57', 12)}"),
        *("react@18.2.0", "logo@2x.png", "@ann", "a @ b.com", "GB82WEST12345698765433"),
        *(
            "sk-learn-is-a-library-for-python",
            "hf_hub_download_with_retries",
            "task-0123456789abcdef01",
        ),
        *('api_key = os.environ["OPENAI_API_KEY"]', "api_key=settings.the_default_api_key"),
    ],
)
def test_what_only_looks_like_a_secret_stays(text):
    assert ALL(text) is text


@pytest.mark.parametrize(
    "unit", ["1", "1 ", "a", "a@", "a.", "GB82 ", "sk-", "eyJ", "-----BEGIN PRIVATE KEY-----"]
)
def test_a_long_run_of_one_thing_is_read_to_its_end(unit):
    assert "ann@" not in ALL(f"{unit * (20_000 // len(unit))} ann@example.com")


@pytest.mark.parametrize(
    "finder",
    [
        re.compile(r"\bPW\d+"),
        lambda text: text.replace("PW12", "[redacted]"),
        lambda text: re.findall(r"PW\d+", text),
        lambda text: re.search(r"PW\d+", text),
        lambda text: [found.span() for found in re.finditer(r"PW\d+", text)],
        lambda text: [{"start": m.start(), "end": m.end()} for m in re.finditer(r"PW\d+", text)],
        lambda text: [
            SimpleNamespace(start=m.start(), end=m.end()) for m in re.finditer(r"PW\d+", text)
        ],
    ],
)
def test_a_function_may_answer_in_any_usual_form(finder):
    assert Screen(["email", finder, "card"])("a@b.io PW12 4111111111111111") == " ".join(
        ["[redacted]"] * 3
    )


def test_a_second_pass_changes_nothing():
    screen = Screen(re.compile(r"[a-z]{4,}"))
    assert screen(once := screen("my long word")) is once


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ("cards", "one of card"),
        (re.compile(r"\d*"), "empty"),
        (re.compile(r"\b"), "empty"),
        (re.compile(b"a"), "not Pattern"),
    ],
)
def test_what_cannot_be_looked_for_is_refused(given, error):
    with pytest.raises((ValueError, TypeError), match=error):
        Screen([given])


def test_a_file_of_text_with_a_match_goes_whole_and_thinking_with_one_too():
    file = {"type": "file", "mime_type": "text/csv", "base64": "YW5uQGV4YW1wbGUuY29t"}
    thinking = {"type": "thinking", "thinking": "It is ann@example.com.", "signature": "s"}
    after = ALL.message(AIMessage([thinking, file, "Done."]), is_exposed=False)
    assert after.content == [{"type": "text", "text": "[redacted]"}, "Done."]
