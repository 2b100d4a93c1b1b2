"""The ledger: a bounded, verbatim list of the identifiers that have left the prompt."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.messages.calls import calls
from lg_context.messages.content import body
from lg_context.messages.fields import role
from lg_context.provenance import Derived, derive
from lg_context.window.placeholders import clip
from lg_context.window.window import Window

USERS, OTHERS = "User:", "Other:"

# These limits are judgements.
LONGEST = 200  # A word of more characters is more likely to be encoded data than a name.
SCANNED = 100_000  # Only so many characters of a message are read, from its start and its end.
CANDIDATES = 8  # Reading stops at this many identifiers for each token that the ledger may take.
USERS_SHARE = 0.4  # What the user gave can be needed at any age, so it has this share first.
# The ledger is billed on every call, so by default it grows far slower than the budget.
BASE_TOKENS, GROWTH = 520, 1 / 80
DEFAULT_CAP, CAP = 1 / 8, 1 / 4  # These shares leave most of a small budget to history.

# Without any one of these, recorded coding runs lose more identifiers.
WEIGHT = {"human": 1.0, "call": 1.0, "tool": 0.35}  # What a tool printed is seldom needed again.
PROSE = 0.5  # Any other text, such as the model's own, has this weight.
HALF_LIFE = 40  # A mention counts for half as much after this many messages.
FEW = 6  # In a message with more identifiers than this, such as a listing, each counts for less.
CARRIED_FIRST, CARRIED_LAST = 0.1, 0.02  # The old ledger's entries score in their old order.

_WORD = re.compile(r"https?://[!#-&*-;=?-Z_a-z~]+|[\w#/~.][\w./@:+-]{2,}", re.A)
_SHAPE = re.compile(
    r"[A-Za-z\d]_|_[A-Za-z]|[a-z][A-Z]|[A-Z]{2}[a-z]{2}"  # snake_case, camelCase
    r"|\w\w[./@]\w|\w[./@]\w\w|\w/$"  # Paths, dotted names, addresses
    r"|[A-Za-z]-?\d|\d[A-Z]|\d{4}|\d-\d|^#\d|^[A-Z]{6}$",  # Codes, dates, numbers
    re.A,
)
_LINE_NUMBER = re.compile(r"(?<=\.\w\w):\d.*|(?<=\.\w\w\w):\d.*")
_SMALL_NUMBER = re.compile(r"\d{1,4}(?:[-.]\d{1,4})?[a-z]?")


def identifiers(text: str) -> list[str]:
    """Paths, symbols, codes and URLs, each once, in order."""
    found: dict[str, None] = {}
    for word in dict.fromkeys(_WORD.findall(text)):
        if ":" in word and "://" not in word:
            word = _LINE_NUMBER.sub("", word)
        word = word.rstrip(".,:;!?+-")
        if 2 < len(word) <= LONGEST and _SHAPE.search(word):
            found[word] = None
    return list(found)


def allowance(window: Window, tokens: int | None) -> int:
    """How large the ledger may grow, given the user's setting if there is one."""
    if tokens is not None:
        return min(tokens, int(CAP * window.space))
    return int(min(DEFAULT_CAP * window.space, BASE_TOKENS + GROWTH * window.space))


def updated(
    window: Window, leaving: Sequence[BaseMessage], staying: Iterable[BaseMessage], tokens: int
) -> Derived | None:
    """The window's ledger with the identifiers of `leaving` added, best first, cut to `tokens`."""
    old = window.ledger
    if old is None and window.plan.get("ledger"):  # A source was erased: start from what remains.
        leaving = [*window.absent(), *leaving]
    scores: dict[str, float] = defaultdict(float)
    users: list[str] = []
    sources = dict.fromkeys(old["sources"] if old else ())
    for age, message in enumerate(reversed(leaving)):
        for kind, text in _texts(message):
            if len(users if kind == "human" else scores) > CANDIDATES * tokens:
                continue
            if found := identifiers(text):
                sources[str(message.id)] = None
                users += found if kind == "human" else ()
                _score(scores, found, WEIGHT.get(kind, PROSE) * 0.5 ** (age / HALF_LIFE))
    for line in (old["text"] or "").splitlines() if old else ():
        heading, *entries = line.split() or [""]
        users += entries if heading == USERS else ()
        for rank, entry in enumerate(entries):
            scores[entry] += CARRIED_FIRST - (CARRIED_FIRST - CARRIED_LAST) * rank / len(entries)
    visible = "\n".join(text for message in staying for _, text in _texts(message))
    text = _choose(window, users, scores, set(identifiers(visible)), tokens)
    return derive(text, sources) if text else None


def _score(scores: dict[str, float], found: list[str], weight: float) -> None:
    weight *= min(1, (FEW / len(found)) ** 0.5)
    for entry in found:
        if not _SMALL_NUMBER.fullmatch(entry):  # These are mostly line numbers and counts.
            scores[entry] += weight / len(entry) ** 0.5  # A long entry takes more of the ledger.


def _texts(message: BaseMessage) -> Iterator[tuple[str, str]]:
    yield role(message), clip(body(message), SCANNED)
    for call in calls(message):
        yield "call", clip("\n".join(_values(call["args"])), SCANNED)


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    else:
        yield str(value)


def _choose(
    window: Window, users: list[str], scores: dict[str, float], visible: set[str], tokens: int
) -> str:
    def size(entry: str) -> int:
        return window.budget.counter.rough(" " + entry)

    lines, listed, spent = [], "", 0
    others = sorted(scores, key=scores.__getitem__, reverse=True)
    for heading, entries, share in ((USERS, users, USERS_SHARE), (OTHERS, others, 1)):
        chosen: list[str] = []
        for entry in entries:
            if entry in visible or _within(entry, listed):
                continue
            # A path takes the place of the names that it contains, since it shows them too.
            parts = [part for part in chosen if part in entry and _within(part, entry)]
            needed = size(entry) - sum(map(size, parts))
            if spent + needed > share * tokens:
                break
            at = chosen.index(parts[0]) if parts else len(chosen)
            chosen = [*chosen[:at], entry, *(other for other in chosen[at:] if other not in parts)]
            listed, spent = f"{listed} {entry}", spent + needed
        if chosen:
            lines.append(" ".join([heading, *chosen]))
    return "\n".join(lines)


def _within(entry: str, text: str) -> bool:
    """Whether `text` lists `entry`, alone or as whole parts of a path or a dotted name."""
    at = text.find(entry)
    while at >= 0:
        if not (text[at - 1 : at] + text[at + len(entry) :][:1]).strip(" ./"):
            return True
        at = text.find(entry, at + 1)
    return False
