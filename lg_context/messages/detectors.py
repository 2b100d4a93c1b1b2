"""Finding kinds of personal data and secrets in a text: cards, addresses, IBANs and API keys."""

import re
from collections.abc import Callable, Iterator
from typing import Any

Span = tuple[int, int]
Detector = Callable[[str], Iterator[Span]]

_GAP = r"(?:[ \xa0\u2009\u202f\u3000]{1,2}| ?[-–.] ?)"
# A number that touches a letter, a plus or a decimal point, or lies in a UUID, is something else.
# The pattern opens with a digit, and not with a look back, so that other text is skipped quickly.
_CARD = re.compile(
    r"\d(?<![\dA-Za-z+]\d)(?<!\d\.\d)(?<![\da-fA-F]{4}-\d)"
    rf"(?=(\d{{11,18}}|\d{{7}} \d{{8}}|\d{{3}}{_GAP}\d{{4,6}}(?:{_GAP}\d{{1,5}}){{1,3}})"
    r"(?![\dA-Za-z]|\.\d))"
)
_ISSUERS = re.compile(
    r"4\d{12}(?:\d{3}){0,2}"  # Visa
    r"|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}"  # Mastercard
    r"|3[47]\d{13}"  # American Express
    r"|(?:30[0-59]|3[689]\d)\d{11}(?:\d\d)?"  # Diners Club
    r"|35\d{14,17}|(?:1800|2131)\d{11}"  # JCB
    r"|(?:6\d|8[12]|50)\d{14}|(?:6011|62\d\d|65\d\d)\d{13,15}"  # Discover, UnionPay, RuPay, Elo
    r"|(?:220[0-4]|9792)\d{12}"  # Mir and Troy
    r"|(?:50[123]\d|5[678]\d\d|6304|6390|6759|676[1-3]|0604)\d{8,15}"  # Maestro
)
_OTHER_NUMBER = re.compile(
    r"(?:order|invoice|tracking|ticket|serial|sku|ean|isbn|imei|phone|(?<![a-z])id"
    r"|artikel|bestell\w*|订单号?|单号)"
    r"(?:[\W_]{0,2}(?:number|num|no|id))?(?: is)?\W{0,5}$",
    re.I,
)
USUAL_LENGTHS = (15, 16)

_LETTER = r"A-Za-z0-9\u00c0-\u024f\u0300-\u052f\u1e00-\u1eff"
_LOCAL = re.compile(rf"(?:[{_LETTER}._%+-]|(?<=[{_LETTER}])'(?=[{_LETTER}]))+")
_DOMAIN = re.compile(
    r"[@＠](?!\dx\.(?:png|jpe?g|webp|svg|gif)|\d+\.\d)"  # These are images and packages' versions.
    rf"(?:[{_LETTER}-]{{1,63}}\.){{1,8}}[^\W\d_\u0530-\U0010ffff]{{2,24}}+"
    r"(?!\(|:[\w.-]+/[\w.-]+\.git)"  # These are a call in code, and a repository.
)
LONGEST_LOCAL = 64  # The part of an address before the @ has no more characters.

_IBAN = re.compile(
    r"[0-9](?:(?<=(?<![A-Za-z0-9])[A-Za-z]{2}[0-9])|(?<=(?<![A-Za-z0-9])[A-Z]{2} [0-9]))"
    rf"(?=([0-9](?:{_GAP}?[A-Za-z0-9]){{11,30}}))"
)

_KEY = re.compile(
    r"(?<![A-Za-z\d])(?:"
    r"(?:sk|gsk|xai|pplx|tvly|glpat|hf|r8|npm|lsv2|whsec|[sr]k_(?:live|test)|gh[pousr]|github_pat"
    r"|xox[abeprs]|xapp)[-_](?P<body>[\w-]{16,})"
    r"|AIza[\w-]{35}|ya29\.[\w.-]{30,}|(?:AKIA|ASIA)[A-Z\d]{16}|pypi-AgE[\w-]{50,}"
    r"|SG\.[\w-]{22}\.[\w-]{43}|eyJ[\w-]{10,4000}+\.eyJ[\w-]{10,}+\.[\w-]{10,}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[^-]++|-(?!----))*+"
    r"(?:-----END [A-Z ]{0,31}-----)?)",
    re.ASCII,
)
SHORTEST_KEY = 19  # Most prose has no word this long, and so need not be searched.
_KEY_LABEL = r"(?:(?:api|secret|access|auth)[ _-]?(?:key|token)|client[_-]?secret|bearer)"
_KEY_FIELD = re.compile(rf"{_KEY_LABEL}$", re.I)
_KEY_VALUE = r"[\w+/.-]{19,}[\w+/]=*"
_NAMED_KEY = re.compile(
    rf"{_KEY_LABEL}(?: is|: str)?[\s\"'`*\]:：=]{{1,8}}({_KEY_VALUE})(?![\w(])", re.I | re.ASCII
)
_JUMP = re.compile(r"(?<=[a-z])[A-Z\d]|(?<=[A-Z])\d|(?<=\d)[A-Za-z]")
RANDOM_JUMPS = 0.25  # Random text goes from one kind of character to another about twice as often.


def card(text: str) -> Iterator[Span]:
    """A payment card's number: an issuer's prefix and length, and the right check digit."""
    for found in _CARD.finditer(text):
        from stdnum import luhn

        # A card may be followed by its expiry date, so the number may end at any of its groups.
        for number in _prefixes(text[found.start() : found.end(1)]):
            digits = "".join(str(int(each)) for each in number if each.isdecimal())
            if _ISSUERS.fullmatch(digits) and luhn.is_valid(digits):
                before = text[max(0, found.start() - 30) : found.start()]
                # One number in ten has a right check digit, so at a rare length its label decides.
                if len(digits) in USUAL_LENGTHS or not _OTHER_NUMBER.search(before):
                    yield found.start(), found.start() + len(number)
                break


def email(text: str) -> Iterator[Span]:
    for domain in _DOMAIN.finditer(text):
        # The part before the @ is read backwards, since searching for it takes quadratic time.
        before = text[max(0, domain.start() - LONGEST_LOCAL) : domain.start()]
        is_decorator = before.endswith(("\\n", "\\t"))  # It opens a line of code inside JSON.
        if (local := _LOCAL.match(before[::-1])) and local[0].strip(".-+") and not is_decorator:
            yield domain.start() - len(local[0].rstrip(".-+")), domain.end()


def iban(text: str) -> Iterator[Span]:
    """An IBAN with its country's layout and the right check digits, grouped or not."""
    for found in _IBAN.finditer(text):
        from stdnum import iban as numbers

        start = found.start() - len("GB") - (text[found.start() - 1] == " ")
        for number in _prefixes(text[start : found.end(1)]):
            if numbers.is_valid(re.sub(_GAP, "", number), check_country=False):
                yield start, start + len(number)
                break


def api_key(text: str) -> Iterator[Span]:
    """A token with a well-known prefix, a private key, or a random value that is called a key."""
    if max(map(len, text.split()), default=0) < SHORTEST_KEY:
        return
    for found in _KEY.finditer(text):
        if not found["body"] or _is_random(found["body"]):
            yield found.span()
    yield from (found.span(1) for found in _NAMED_KEY.finditer(text) if _is_random(found[1]))


def is_key_entry(name: Any, value: Any) -> bool:
    """Whether a field's name says that it holds a key, and its value looks like one."""
    if not (type(value) is str and len(value) >= SHORTEST_KEY and isinstance(name, str)):
        return False
    return bool(_KEY_FIELD.search(name) and re.fullmatch(_KEY_VALUE, value)) and _is_random(value)


def is_other_number(name: Any, value: Any) -> bool:
    """Whether a field's name says that its number, of a rare length for a card, is none."""
    is_number = type(value) is int or (type(value) is str and value.isdecimal())
    return (
        is_number and len(str(value)) not in USUAL_LENGTHS and bool(_OTHER_NUMBER.search(str(name)))
    )


def _is_random(token: str) -> bool:
    """Whether a token has a run that no name made of words would have."""
    return any(
        len(_JUMP.findall(run)) >= RANDOM_JUMPS * len(run)
        or re.search(r"\d{4}", run)
        or (len(run) >= 24 and "." not in token)
        for run in re.findall(r"[A-Za-z\d]{10,}", token)
    )


def _prefixes(number: str) -> list[str]:
    """The number, and then each shorter run of its groups."""
    ends = [gap.start() for gap in re.finditer(_GAP, number)]
    return [number[:end] for end in [len(number), *reversed(ends)] if end >= 12]


KINDS: dict[str, Detector] = {"card": card, "email": email, "iban": iban, "api_key": api_key}
