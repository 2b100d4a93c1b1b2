"""A summary with no model: the sentences that say most, word for word and in order."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

# These limits are judgements.
SENTENCE = 320  # A sentence is cut to this many characters, so that none can fill the summary.
RESULT = 400  # Only so many characters of a tool result are read; the ledger covers the rest.
CANDIDATES = 400  # At most this many sentences are counted, since counting can be slow.
FULL = 0.85  # Once the summary is this full, the first sentence that does not fit ends it.
FRAGMENT = 6  # A sentence with this many terms scores half as much as a very long one.

# The sizes of these weights are judgements. A line with no speaker comes from a model's summary.
SPEAKERS = {"": 3.0, "User": 2.0, "Tool": 0.35}
# Without any one of these, fewer of the facts that a benchmark plants reach the summary.
DECISION, EXACT, PERSONAL, QUESTION = 1.6, 1.4, 1.4, 0.6

_SPEAKER = re.compile(r"((?:User|Assistant|Tool|System|Other)(?: \([^)\n]*\))?): ")
_BREAK = re.compile(r"(?<=[^\d\s][.!?])\s+|(?<=\d\d[.!?])\s+|(?<=[。！？；])|\n+")
_TERM = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]{2}|[^\W\u3040-\u30ff\u4e00-\u9fff]{3,}|\d+")
_DECISION = re.compile(
    r"\b(?:because|decid\w+|agree\w*|cho[os]+e\w*|must|never|always|remember|prefer\w*|instead"
    r"|deadline|allerg\w+|confirm\w*|cause\w*|fixed|important|named?|called)\b"
    r"|因为|所以|决定|必须|不要|不能|记住|喜欢|过敏|确认|名字|我叫",
    re.I,
)
_PERSONAL = re.compile(r"\b(?:my|our|I am|I'm|I have|I live|I work|we)\b|我", re.I)
_EXACT = re.compile(r"\d|(?<=[a-z,] )[A-Z][a-z]")


def extract(passages: Iterable[tuple[str, str]], tokens: int, count: Callable[[str], int]) -> str:
    """The best of these `(speaker, text)` passages that fits in `tokens`."""
    said = Counter(
        (speaker, sentence.strip()[:SENTENCE])
        for speaker, text in passages
        for sentence in _BREAK.split(text[:RESULT] if speaker.startswith("Tool") else text)
        if sentence.strip()
    )
    ranked = sorted(said, key=lambda line: _score(line, said[line]), reverse=True)
    chosen, spent = set(), 0
    for speaker, sentence in ranked[:CANDIDATES]:
        size = count(f"{speaker}: {sentence}\n")
        if spent + size <= tokens:
            chosen.add((speaker, sentence))
            spent += size
        elif spent > FULL * tokens:
            break
    return "\n".join(": ".join(filter(None, line)) for line in said if line in chosen)


def passages_of(summary: str) -> list[tuple[str, str]]:
    """Split a summary back into passages, so that it can be summarized with newer messages."""
    lines = ((_SPEAKER.match(line), line) for line in summary.splitlines())
    return [(said[1], line[said.end() :]) if said else ("", line) for said, line in lines]


def _score(line: tuple[str, str], times: int) -> float:
    speaker, sentence = line
    terms = len(set(_TERM.findall(sentence.lower())))
    score = SPEAKERS.get(speaker.partition(" ")[0], 1.0) * terms / (terms + FRAGMENT)
    if not speaker.startswith("User"):  # What a model or a tool keeps repeating is boilerplate.
        score /= times
    elif _PERSONAL.search(sentence):
        score *= PERSONAL
    score *= DECISION if _DECISION.search(sentence) else 1
    score *= EXACT if _EXACT.search(sentence) else 1
    return score * (QUESTION if sentence.endswith(("?", "？")) else 1)
