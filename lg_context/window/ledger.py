"""The ledger: a bounded, verbatim list of the identifiers that have left the prompt."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.provenance import Derived, derive
from lg_context.window.edits import clip
from lg_context.window.text import body, calls, role
from lg_context.window.view import Window

LONGEST = 200
SCANNED = 100_000  # Characters of one message: its head and its tail.

# From most to least likely to be needed again, with the share that the tiers so far may take.
TIERS = {"User:": 0.35, "Calls:": 0.7, "Replies:": 0.85, "Results:": 1.0}

_WORD = re.compile(r"https?://[!#-&*-;=?-Z_a-z~]+|[\w#/~.][\w./@:+-]{2,}", re.A)
_PARTS = re.compile(r"[\w-]+(?:\.[\w-]+)*|\w+", re.A)
_SHAPE = re.compile(
    r"[A-Za-z\d]_|_[A-Za-z]|[a-z][A-Z]|[A-Z]{2}[a-z]{2}"  # snake_case, camelCase
    r"|\w\w[./@]\w|\w[./@]\w\w|\w/$"  # Paths, dotted names, addresses
    r"|[A-Za-z]-?\d|\d[A-Z]|\d{4}|\d-\d|^#\d|^[A-Z]{5,8}$",  # Codes, dates, long numbers
    re.A,
)
_LINE_NUMBER = re.compile(r"(?<=\.\w\w):\d.*|(?<=\.\w\w\w):\d.*")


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
    return min(window.space // 14, 2000) if tokens is None else min(tokens, window.space // 4)


def updated(
    window: Window, leaving: Sequence[BaseMessage], staying: Iterable[BaseMessage], tokens: int
) -> Derived | None:
    """The window's ledger with the identifiers of `leaving` added, cut to `tokens`."""
    old = window.ledger
    if old is None and window.plan.get("ledger"):  # A source was erased: start from what remains.
        leaving = [*window.absent(), *leaving]
    tiers: dict[str, list[str]] = {tier: [] for tier in TIERS}
    sources = dict.fromkeys(old["sources"] if old else ())
    for message in reversed(leaving):
        for tier, text in _texts(message):
            if len(tiers[tier]) < 4 * tokens and (found := identifiers(text)):
                tiers[tier] += found
                sources[str(message.id)] = None
    for line in (old["text"] or "").splitlines() if old else ():
        tier, *entries = line.split() or [""]
        tiers.get(tier, []).extend(entries)
    visible = {found for m in staying for _, text in _texts(m) for found in identifiers(text)}
    text = _choose(window, tiers, visible, tokens)
    return derive(text, sources) if text else None


def _texts(message: BaseMessage) -> Iterator[tuple[str, str]]:
    tier = {"human": "User:", "ai": "Replies:"}.get(role(message), "Results:")
    yield tier, clip(body(message), SCANNED)
    for call in calls(message):
        yield "Calls:", clip("\n".join(_values(call["args"])), SCANNED)


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    else:
        yield str(value)


def _choose(window: Window, tiers: dict[str, list[str]], known: set[str], tokens: int) -> str:
    count, spent = window.budget.counter.remembered, 0
    chosen: dict[str, list[str]] = {tier: [] for tier in TIERS}
    # Each tier takes its share; then what a tier did not need goes to the others.
    for tier, share in [*TIERS.items(), *dict.fromkeys(TIERS, 1.0).items()]:
        for entry in tiers[tier]:
            if entry in known:
                continue
            # The user's counter may be a remote call, too slow for hundreds of words.
            size = len(entry) // 3 + 1 if window.budget.counter.may_block else count(" " + entry)
            if spent + size > share * tokens:
                break
            spent += size
            chosen[tier].append(entry)
            known.update([entry], _PARTS.findall(entry), re.split(r"[./]", entry))
    return "\n".join(" ".join([tier, *entries]) for tier, entries in chosen.items() if entries)
