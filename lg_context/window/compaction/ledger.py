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

LONGEST = 200
SCANNED = 100_000  # Characters of one message: its head and its tail.

USERS, OTHERS = "User:", "Other:"
USERS_SHARE = 0.4
"""What the user gave is asked for again at any age, so it ranks first, up to this share."""
WEIGHT = {"human": 1.0, "call": 1.0, "ai": 0.5, "tool": 0.35}
HALF_LIFE = 40  # Messages.
FEW = 6  # Identifiers in one message, past which each counts for less.
CARRIED = 0.1  # The score of the old ledger's first entry, falling to a fifth for its last.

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
    if tokens is not None:
        return min(tokens, window.space // 4)
    return min(window.space // 8, 650 + window.space // 80)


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
            if len(users if kind == "human" else scores) > 8 * tokens:
                continue
            if found := identifiers(text):
                sources[str(message.id)] = None
                users += found if kind == "human" else ()
                _score(scores, found, WEIGHT.get(kind, 0.5) * 0.5 ** (age / HALF_LIFE))
    for line in (old["text"] or "").splitlines() if old else ():
        heading, *entries = line.split() or [""]
        users += entries if heading == USERS else ()
        for rank, entry in enumerate(entries):
            scores[entry] += CARRIED * (1 - 0.8 * rank / len(entries))
    visible = "\n".join(text for message in staying for _, text in _texts(message))
    text = _choose(window, users, scores, set(identifiers(visible)), tokens)
    return derive(text, sources) if text else None


def _score(scores: dict[str, float], found: list[str], weight: float) -> None:
    weight *= min(1, (FEW / len(found)) ** 0.5)  # One of hundreds in a listing is rarely wanted.
    for entry in found:
        if not _SMALL_NUMBER.fullmatch(entry):  # Mostly line numbers and counts.
            is_file = "/" in entry and "." in entry[-5:]
            scores[entry] += weight * (2 if is_file else 1) / len(entry) ** 0.5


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
    counter = window.budget.counter

    def size(entry: str) -> int:
        # The user's counter may be a remote call, too slow for hundreds of words.
        return len(entry) // 3 + 1 if counter.may_block else counter.remembered(" " + entry)

    lines, listed, spent = [], "", 0
    others = sorted(scores, key=scores.__getitem__, reverse=True)
    for heading, entries, share in ((USERS, users, USERS_SHARE), (OTHERS, others, 1)):
        chosen: list[str] = []
        for entry in entries:
            if entry in visible or _within(entry, listed):
                continue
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
    """Whether `entry` can be read in `text`, as a name or as whole parts of one."""
    at = text.find(entry)
    while at >= 0:
        if not (text[at - 1 : at] + text[at + len(entry) :][:1]).strip(" ./"):
            return True
        at = text.find(entry, at + 1)
    return False
