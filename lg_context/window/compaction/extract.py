"""A summary with no model: the sentences that say most, word for word and in order."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable

SENTENCE = 320  # Characters kept of one sentence.
RESULT = 400  # Characters read of one tool result. The ledger keeps what is exact in the rest.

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
_WEIGHT = {"User": 2.0, "Tool": 0.35}


def extract(passages: Iterable[tuple[str, str]], tokens: int, count: Callable[[str], int]) -> str:
    """The best of these `(speaker, text)` passages that fits in `tokens`."""
    said = Counter(
        (speaker, sentence.strip()[:SENTENCE])
        for speaker, text in passages
        for sentence in _BREAK.split(text[:RESULT] if speaker.startswith("Tool") else text)
        if sentence.strip()
    )
    sentences, ranked, chosen, spent = list(said), _ranked(said), [], 0
    for index in ranked:
        speaker, sentence = sentences[index]
        size = count(f"{speaker}: {sentence}\n")
        if spent + size <= tokens:
            chosen.append(index)
            spent += size
        elif spent > 0.85 * tokens:
            break
    return "\n".join(": ".join(filter(None, sentences[index])) for index in sorted(chosen))


def passages_of(summary: str) -> list[tuple[str, str]]:
    """A summary as passages again, to be folded."""
    lines = ((_SPEAKER.match(line), line) for line in summary.splitlines())
    return [(said[1], line[said.end() :]) if said else ("", line) for said, line in lines]


def _ranked(sentences: Counter[tuple[str, str]], most: int = 400) -> Iterable[int]:
    """Best first: rare terms that no earlier choice covers, for the sentence's length."""
    terms = [set(_TERM.findall(sentence.lower())) for _, sentence in sentences]
    frequency = Counter(term for found in terms for term in found)
    rarity = {term: math.log(1 + len(terms) / times) for term, times in frequency.items()}
    weights = [_weight(*sentence, times) for sentence, times in sentences.items()]

    def cost(index: int) -> float:
        new = math.fsum(rarity.get(term, 0) for term in terms[index])
        return -weights[index] * new / (len(terms[index]) + 6)

    heap = [(cost(index), index) for index in range(len(sentences))]
    heapq.heapify(heap)
    while heap and most:
        known, index = heapq.heappop(heap)
        if (now := cost(index)) > known:
            heapq.heappush(heap, (now, index))
            continue
        most -= 1
        yield index
        for term in terms[index]:
            rarity.pop(term, None)


def _weight(speaker: str, sentence: str, times: int) -> float:
    # Lines with no speaker are a model's summary, which is dense already.
    weight = _WEIGHT.get(speaker.partition(" ")[0], 1.0) if speaker else 3.0
    if sentence.startswith("[called "):
        weight = 0.6
    if not speaker.startswith("User"):  # What a model or a tool keeps repeating is boilerplate.
        weight /= times
    weight *= 1.6 if _DECISION.search(sentence) else 1
    weight *= 1.4 if _EXACT.search(sentence) else 1
    weight *= 1.4 if speaker.startswith("User") and _PERSONAL.search(sentence) else 1
    return weight * (0.6 if sentence.endswith(("?", "？")) else 1)
