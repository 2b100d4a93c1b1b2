"""A summary with no model: a log of what was said and done, and of how each call ended."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from langchain_core.messages import BaseMessage

from lg_context.messages.calls import calls, pairs
from lg_context.messages.content import as_json, body, speaker
from lg_context.messages.fields import role
from lg_context.window import placeholders
from lg_context.window.results.packing import without_colours

HEADING = "Log, oldest first:"
GAP = "({} entries left out)"

# These sizes, in characters, are judgements.
SAID, ARGUMENTS, OUTCOME = 240, 110, 90  # A line is cut, so that no entry can fill the log.
READ = 4000  # Only so much of a message is read. What matters is at its start or its end.
LATEST = 1500  # Older entries could never fit, so only so many are made.
LASTING = 0.5  # Old entries that still matter, such as a decision, may take this share of the log.

_GAP = re.compile(r"\((\d+) entries left out\)")
_SENTENCE = re.compile(r"(?<=[^\d\s][.!?])\s+|(?<=\d\d[.!?])\s+|(?<=[。！？；])|\n+")
_LASTING = re.compile(
    r"\b(?:because|decid\w+|agree\w*|cho[os]+e\w*|must|never|always|remember|prefer\w*|instead"
    r"|deadline|allerg\w+|confirm\w*|cause\w*|fixed|important|named?|my|I am|I'm|I have|I live)\b"
    r"|因为|所以|决定|必须|不要|不能|记住|喜欢|过敏|确认|名字|我的|我叫|我是",
    re.I,
)
_EXACT = re.compile(r"\d|(?<=[a-z,] )[A-Z][a-z]")


def entries(messages: Sequence[BaseMessage], skipped: Collection[str | None] = ()) -> list[str]:
    """A line for each call and each thing said, except in the messages with the `skipped` ids."""
    messages = messages[-LATEST:]
    paired = pairs(dict(enumerate(messages)))
    results = {(pair.call, pair.id): messages[pair.result] for pair in paired}
    said = {at: _sentences(m) for at, m in enumerate(messages) if role(m) != "tool"}
    times = Counter(sentence for sentences in said.values() for sentence in set(sentences))
    lines = []
    for at, sentences in said.items():
        message = messages[at]
        if role(message) != "human":  # What a model keeps repeating is boilerplate.
            sentences = [sentence for sentence in sentences if times[sentence] == 1]
        if sentences and message.id not in skipped:
            lines.append(f"- {speaker(message)}: {_telling(sentences)}")
        for call in calls(message):
            values = call["args"].values() if isinstance(call["args"], dict) else [call["args"]]
            arguments = _short(", ".join(_short(as_json(v), ARGUMENTS) for v in values), ARGUMENTS)
            lines.append(f"- {call['name']}({arguments}) {_outcome(results.get((at, call['id'])))}")
    return lines


def _short(text: str, characters: int) -> str:
    text = " ".join(text[: 4 * characters].split())
    return text if len(text) <= characters else text[: characters - 1] + "…"


def _sentences(message: BaseMessage) -> list[str]:
    text = body(message)
    text = text if len(text) <= READ else f"{text[: READ // 2]}\n{text[-READ // 2 :]}"
    return list(filter(None, map(str.strip, _SENTENCE.split(text))))


def _telling(sentences: list[str]) -> str:
    """The sentences that state a decision or a fact about the speaker, or else the first."""
    return _short(" ".join(filter(_LASTING.search, sentences)) or sentences[0], SAID)


def _outcome(result: BaseMessage | None) -> str:
    if result is None:
        return "did not finish"
    if placeholders.has_failed(result):
        return f"failed: {_short(placeholders.reason(result), OUTCOME)}"
    # A command's verdict, such as "3 passed", is on its last line, and its status on the first.
    text = body(result).strip()
    first, last = text[:READ].partition("\n")[0], text[-READ:].rpartition("\n")[2]
    ends = [first, last] if "\n" in text else [first]
    return "gave: " + " … ".join(_short(without_colours(end), OUTCOME // len(ends)) for end in ends)


def split(summary: str) -> tuple[str, list[str]]:
    """What a model wrote of a summary, and the lines of the log after it."""
    written, _, log = summary.partition(HEADING)
    return written.strip(), log.strip().splitlines()


def written(lines: Sequence[str], tokens: int, count: Callable[[str], int]) -> str:
    """A log within `tokens`: the latest lines with no gap, after older ones that matter."""
    gap = count(GAP.format(100))
    left, chosen = tokens - count(HEADING) - gap, set[int]()
    lasting = sorted(range(len(lines)), key=lambda at: -_weight(lines[at]))
    stated: set[str] = set()
    for at in lasting:
        if not _weight(lines[at]) or left - (size := count(lines[at]) + 1) < (1 - LASTING) * tokens:
            break
        if lines[at] not in stated:
            chosen.add(at)
            stated.add(lines[at])
            left -= size + gap
    for at in reversed(range(len(lines))):
        if (left := left - (-gap if at in chosen else count(lines[at]) + 1)) < 0:
            break
        chosen.add(at)
    return "\n".join([HEADING, *_with_gaps(lines, chosen)]) if lines else ""


def _weight(line: str) -> float:
    """How much an old entry still matters. Most do not, and weigh 0."""
    if ") failed: " in line:
        return 1
    if not _LASTING.search(line) or ") gave: " in line or line.endswith(("?", "？")):
        return 0
    return (3 if line.startswith(("- User", "User")) else 0.5) * (1.5 if _EXACT.search(line) else 1)


def _with_gaps(lines: Sequence[str], chosen: Collection[int]) -> Iterator[str]:
    missing = 0
    for at, line in enumerate(lines):
        if earlier := _GAP.fullmatch(line):
            missing += int(earlier[1])
        elif at not in chosen:
            missing += 1
        else:
            yield from [GAP.format(missing), line] if missing else [line]
            missing = 0
    yield from [GAP.format(missing)] if missing else []
