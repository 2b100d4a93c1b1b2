"""Finding the value that a user means by "my key", in what they said earlier.

A value counts only if the user called it theirs and it has the right form. For example, "my email
is down" does not make "down" an e-mail address.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lg_context.messages.matching import EMAIL, PLACEHOLDER, is_long_enough

QUOTED = re.compile(r"[\"'`“‘「](?P<quoted>.+?)[\"'`”’」](?![A-Za-z])")
WORD = r"[!-~]{0,4000}[A-Za-z0-9!?#$%&*+/=@^_~-]"
"""A run of ASCII with no space, and without the punctuation that follows it."""
CODE = rf"(?=[!-~]{{0,200}}\d){WORD}"
CLAUSE_END = r"(?=[.,;!?]?(?: *\n|$)|[.,;!?] |[，。；！？]| (?:and|or|but|so|please|btw)\b)"
NUMBER = r"(?:(?-i:[A-Z]{1,2})|[+(])?(?>\d(?:[ ().-]{0,2}\d)+)[Xx]?(?![A-Za-z0-9-]| (?-i:[A-Z]{2}))"
SHORT_FORM = r"(?:\b(?-i:[A-Z])|\b(?:mr|mrs|ms|dr|prof|st|ave|rd|blvd|apt|no))\. "
"""An initial or an abbreviation, whose full stop ends no sentence."""
NEXT_LINE = r"(?:, |,?\n)(?-i:(?!I\b)[A-Z\d])"
"""A comma or a line break after which a postal address continues."""
# Rejects words that start a remark and not a value, as in "my password is too weak".
REMARK = (
    r"(?!(?:not|an?|the|too|very|still|now|also|wrong|right|in?correct|correct|invalid|valid|weak"
    r"|strong|short|long|old|new|fine|ok|okay|good|bad|lost|gone|broken|missing|empty|blank|secret"
    r"|private|safe|secure|expir\w+|required|reset|changed|locked|leaked|saved|stolen|rejected"
    r"|compromised|misspel\w+|working|failing|irrelevant|unimportant|different|below|above"
    r"|case|all)\b"
    r"|[不没错什多哪太很])"
)
KNOWN_KEY = re.compile(
    r"(?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|AKIA|AIza|eyJ)(?=.*[\dA-Z])\S{6,}"
    r"|(?=.*[a-z])(?=.*[A-Z])(?=.*\d.*\d.*\d)[A-Za-z0-9]{20,}"
)
"""Matches an API key, by a provider's usual prefix or by being a long random word."""


class Kind(NamedTuple):
    """A kind of personal data: what users call it, and what its value looks like."""

    nouns: str
    value: str
    is_credential: bool = False


KINDS = (
    Kind("key|token|secret|credentials?|密钥|秘钥|令牌", CODE, True),
    Kind(
        "password|passcode|passphrase|密码|口令",
        rf"(?=[!-~]{{0,200}}[a-z]){CODE}|{REMARK}{WORD}{CLAUSE_END}",
        True,
    ),
    Kind("e-?mail(?: address)?|邮箱(?:地址)?", rf"(?a:{EMAIL.pattern})"),
    Kind("phone|mobile|cell|手机|电话", NUMBER),
    Kind("card|(?:银行|信用)?卡", NUMBER),
    Kind("ssn|social security|id(?= number)|身份证", NUMBER),
    Kind("passport|护照", NUMBER),
    Kind("iban|account(?= number)", NUMBER),
    Kind("pin", NUMBER),
    Kind("cvv", NUMBER),
    Kind(
        "address|地址|住址",
        rf"{CODE}{CLAUSE_END}"
        rf"|\d+\w? (?:{SHORT_FORM}|{NEXT_LINE}|[^\n,.;!?]){{1,150}}?{CLAUSE_END}"
        rf"(?!{NEXT_LINE}|(?<=\b\w)\. |\. (?-i:[A-Z]\w* \d))"
        r"|[^\s，。；！？]{0,60}\d+[号室](?:[^\s，。；！？]|，(?=\d)){0,60}",
    ),
    Kind(
        "name|名字|姓名",
        rf"{REMARK}(?:(?:{SHORT_FORM})*+[a-zà-ÿ'’-]+"
        rf"(?: (?:{SHORT_FORM})*+(?-i:[A-Z])[a-zà-ÿ'’-]*){{0,3}}?|[\u4e00-\u9fff]{{2,4}})"
        + CLAUSE_END,
    ),
)
# Words that may precede a personal noun. With another, as in "primary key", it is not personal.
QUALIFIER = (
    r"api|access|secret|private|ssh|licen[cs]e|auth|openai|anthropic|aws|github|stripe|wi-?fi|bank"
    r"|credit|debit|home|work|personal|e?-?mail|ip|login|account|full|real|first|last|new|old"
    r"|家庭|个人|工作|登录|真实|支付|邮箱|银行卡"
)
QUALIFIERS = rf"(?:(?:{QUALIFIER})[ _]?)*"
CONTRAST = r"\b(?:old|new|first|last)\b"
"""With these words, as in "my old key", a value stated as plain "my key" is not meant."""
SUFFIX = r"(?: number| code|号码?)?"
IS = r"(?:(?: is| was|['’]s)\b ?:?| ?[:=：]|[是为叫] ?[:：]?)\s*"


class Secret(NamedTuple):
    text: str
    is_whole: bool = True
    """False if part of what the user meant is not erased, such as a value too short to redact."""


UNERASABLE = Secret("", is_whole=False)
"""Marks something that the user meant but that cannot be erased, so that they are told."""


def named(noun: str) -> tuple[Kind, str] | None:
    """The kind of data that a phrase such as "API key" names, and the words before its noun."""
    for kind in KINDS:
        if match := re.fullmatch(rf"(.*?) ?(?<![a-z])(?:{kind.nouns}){SUFFIX}", noun, re.I):
            return kind, match[1].strip().lower()
    return None


def is_personal(qualifiers: str) -> bool:
    return bool(re.fullmatch(QUALIFIERS, qualifiers, re.I))


def own(noun: str, said: Sequence[str], *, is_explicit: bool) -> list[Secret]:
    """The values that the user gave for "my `noun`" in the messages `said`.

    If the order `is_explicit`, as with "from this chat", the noun need not be a personal one.
    """
    kind, wanted = named(noun) or (None, "")
    if kind is None or not is_personal(wanted):
        value = f"(?={KNOWN_KEY.pattern}){CODE}" if not is_explicit else CODE
        kind, wanted = Kind(re.escape(noun), value), ""
    stated = [found for text in said for found in _statements(kind, text)]
    alike = [secret for words, secret in stated if set(wanted.split()) & set(words.split())]
    if not alike and not re.search(CONTRAST, wanted):
        alike = [secret for words, secret in stated if not (wanted and words)]
    # If some "my key is ..." has no value that we could read, a secret may remain there.
    begun = (match for text in said for match in re.finditer(_statement(kind), text, re.I))
    rests = (match.string[match.end() :] for match in begun if wanted in match["words"].lower())
    is_unread = any(
        not rest.startswith(PLACEHOLDER) and not re.match(_value(kind), rest, re.I)
        for rest in rests
    )
    return [secret._replace(is_whole=False) for secret in alike] if is_unread else alike


def is_own(value: str, said: Sequence[str]) -> bool:
    """Whether the user gave this very value as a key, a password or the like."""
    stated = (found for kind in KINDS for text in said for found in _statements(kind, text))
    return any(secret.text == value for _, secret in stated)


def as_a_name(text: str, chat: str) -> str | re.Pattern[str]:
    """What to redact of a text. A name that the chat also uses as a word goes only as a name.

    So "Will" leaves "it will rain" and "Will you come?". In an address, as in will@example.com,
    it is no word.
    """
    if not (text.isalpha() and text.istitle()):
        return text
    verb = r" (?:I|you|he|she|it|we|they|there|the|this|that)\b"
    is_word = re.search(rf"(?<= ){text.lower()}[,.!?]?(?!\S)|\b{text}{verb}", chat)
    return re.compile(rf"\b(?:{text}(?!{verb})|{text.upper()})\b") if is_word else text


def _noun(kind: Kind) -> str:
    return rf"(?P<words>{QUALIFIERS})(?<![a-z])(?:{kind.nouns}){SUFFIX}"


def _statement(kind: Kind) -> str:
    return rf"(?:\bmy |我的? ?){_noun(kind)} ?{IS}(?:now )?"


def _value(kind: Kind) -> str:
    return rf"(?:{QUOTED.pattern}|(?P<value>{kind.value}))"


def _statements(kind: Kind, text: str) -> Iterator[tuple[str, Secret]]:
    """Each value of this kind that a text states, with the words that qualify its noun."""
    noun, other = _noun(kind), rf"(?: or (?={CODE}|\S+@|[+(\d])(?P<other>{kind.value}))?"
    for match in re.finditer(_statement(kind) + _value(kind) + other, text, re.I):
        whole = text[match.end("words") : match.end()]
        for found in filter(None, match.group("value", "quoted", "other")):
            if PLACEHOLDER not in found:
                is_long = is_long_enough(found)
                yield match["words"].lower(), Secret(found if is_long else whole, is_long)
    if kind.is_credential:
        # A key is unmistakable by itself, as in "API_KEY=..." or "here is the key sk-...".
        key = r"(?P<value>[\w./+=-]{0,4000}[\w/+=-])"
        for match in re.finditer(rf"{noun}[\"']?(?:{IS}|\s+)[\"'`]?(?a:{key})", text, re.I):
            if KNOWN_KEY.fullmatch(match["value"]):
                yield match["words"].lower().replace("_", " "), Secret(match["value"])
