"""Choosing which of the user's own words stay in the prompt when their messages leave it."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from lg_context.messages.calls import calls
from lg_context.messages.content import plain
from lg_context.messages.kinds import is_marked_summary, is_request
from lg_context.window.plan import Plan, Span
from lg_context.window.quotes import TO_THE_END
from lg_context.window.window import Window

# These shares of the room were tuned on half of BEAM's chats and three of LoCoMo's.
SHARE = 1 / 4
SHARE_IF_WHOLE = 0.3  # While none was dropped they may take more, since recall then needs less.
# The rest are judgements.
SHARE_WITH_TASK = 0.45  # A long task may raise it to this, since nothing can stand in for a task.
REFILL = 0.85  # Dropping any rewrites them all, so it leaves room for the next few summaries.
SHORT = 60  # A message or a line of up to so many tokens is a statement, such as a rule.
BULK = 250  # A paragraph of more tokens was most likely pasted,
PASTED_LINE = 12  # and so was a long one with fewer tokens than this to a line.
FAVOUR = 4  # A rule, or a message's first or last part, ranks as if it were so many times shorter.
FRAME, LINE = 40, 4  # The heading and its filler, and each speaker's name, take so many tokens.
OPENING = 200  # A request on the same line as pasted text is within so many characters of one end.
MOST_PARTS = 200  # Of a message with more parts, only so many at each end can stay.

STATEMENT, TASK, PROSE, PASTED = range(4)
"""The ranks of the parts of a message. The last is dropped first."""

_PARAGRAPH = re.compile(r"```.*?(?:```|\Z)|\S(?:[^`\n]++|`(?!``)|\n(?![ \t\r]*\n))*+", re.S)
_SENTENCE_END = re.compile(r"[.:!?]\s|[。：！？]")
_RULE = re.compile(
    r"\b(?:always|never|must|only|not|no|don['’]t|avoid|prefer\w*|from now|remember|allerg\w+)\b"
    r"|必须|不要|不能|别|总是|永远|只|记住|喜欢|过敏",
    re.I,
)


class Part(NamedTuple):
    """A stretch of the message at position `at`. The parts most worth keeping sort first."""

    rank: int
    cost: float
    at: int
    start: int
    end: int
    tokens: int


def updated(window: Window, leaving: Iterable[BaseMessage], *, afresh: bool) -> Plan:
    """The blocks of the user's words, with a new one for those among `leaving`.

    If they outgrow their share, the best of them all make one block.
    """
    blocks = [] if afresh else window.plan.get("words", [])
    dropped = 0 if afresh else window.plan.get("words_dropped", 0)
    spans = [span for block in blocks for span in block]
    new = {m.id: m for m in leaving if is_request(m) and not is_marked_summary(m)}
    last, added = window.lookup(spans[-1][0]) if spans else None, list[Span]()
    for id_ in sorted(new.keys() - {span[0] for span in spans}, key=window.index):
        if last is None or plain(last) != plain(new[id_]):  # One "continue" stands for a row.
            added.append([id_, 0, TO_THE_END])
        last = new[id_]
    tokens = tokens_in(window, spans := spans + added)
    if tokens + FRAME + 2 * LINE * len(blocks) <= (SHARE if dropped else SHARE_IF_WHOLE) * _room(
        window
    ):
        return Plan(words=[*blocks, added] if added else blocks, words_dropped=dropped)
    usual, with_task = (int(s * _room(window)) - FRAME for s in (REFILL * SHARE, SHARE_WITH_TASK))
    best = chosen(window, spans, usual, with_task)
    return Plan(words=[best], words_dropped=dropped + max(0, tokens - tokens_in(window, best)))


def _room(window: Window) -> int:
    """The room that a short request would leave. A long one is no reason to drop words for good."""
    return window.room + window.parts["request"]


def tokens_in(window: Window, spans: list[Span]) -> int:
    texts = (plain(m)[start:end] for id_, start, end in spans if (m := window.lookup(id_)))
    return sum(LINE + window.budget.counter.rough(text) for text in texts)


def chosen(window: Window, spans: list[Span], tokens: int, with_task: int = 0) -> list[Span]:
    """The best of these spans' text within `tokens`, or up to `with_task` to hold a long task."""
    spans = sorted((s for s in spans if window.index(s[0]) >= 0), key=lambda s: window.index(s[0]))
    tasks, latest = _tasks(window, spans), {}
    for span in spans:
        for part in _parts(window, span, is_task=span[0] in tasks):
            # Of equal parts the latest stays, since it may undo what was said in between.
            latest[plain(window.messages[part.at])[part.start : part.end], part.rank] = part
    parts = sorted(latest.values())
    task, short = (sum(p.tokens for p in parts if p.rank == rank) for rank in (TASK, STATEMENT))
    tokens = max(tokens, min(with_task, task + min(short, tokens)))
    # Many statements must not crowd the task out.
    for_statements = tokens - min(task, max(tokens // 2, with_task - tokens))
    kept, spent = [], 0
    for part in parts:
        if spent + part.tokens <= (for_statements if part.rank == STATEMENT else tokens):
            kept.append(part)
            spent += part.tokens
    merged: list[Span] = []
    for part in sorted(kept, key=lambda part: (part.at, part.start)):
        message = window.messages[part.at]
        is_same = merged and merged[-1][0] == message.id
        if is_same and not plain(message)[merged[-1][2] : part.start].strip():
            merged[-1][2] = part.end
        else:
            merged.append([message.id, part.start, part.end])
    return merged


def _tasks(window: Window, spans: list[Span]) -> set[str | None]:
    """The conversation's first request, and the latest long one that set the model to work."""
    first = next((message.id for message in window.messages if is_request(message)), None)
    for id_, *_ in reversed(spans):
        message, *reply = window.messages[(at := window.index(id_)) : at + 2]
        if any(map(calls, reply)) and window.budget.counter.rough(plain(message)) > SHORT:
            return {first, id_}
    return {first}


def _parts(window: Window, span: Span, *, is_task: bool) -> Iterator[Part]:
    """A short message is one part, and so is a task that fits. Others go by paragraphs."""
    at, count = window.index(span[0]), window.budget.counter.rough
    text = plain(window.messages[at])
    tokens = count(text[span[1] : span[2]])
    if is_task and tokens <= SHARE * _room(window):
        yield Part(TASK, 0, at, span[1], span[2], tokens + LINE)
        return
    pieces = [(0, len(text))] if count(text) <= SHORT else list(_pieces(text, span, count))
    if len(pieces) > 2 * MOST_PARTS:
        del pieces[MOST_PARTS:-MOST_PARTS]
    opening, closing = len(text) - len(text.lstrip()), len(text.rstrip())
    for start, end in pieces:
        tokens, is_rule = count(piece := text[start:end]), bool(_RULE.search(piece))
        is_first, is_last = start <= opening, end >= closing
        is_lines = piece.count("\n") * PASTED_LINE > tokens > SHORT
        is_pasted = piece.startswith("```") or tokens > BULK or is_lines
        if is_first and is_last and tokens <= SHORT:
            # A question has been answered, while a statement may hold for good.
            rank, weight = STATEMENT, 1 / FAVOUR if piece.endswith(("?", "？", "؟")) else 1
        elif (is_first or is_last) and tokens <= SHORT and is_rule and not is_pasted:
            rank, weight = STATEMENT, 1
        else:
            rank = TASK if is_task else PASTED if is_pasted else PROSE
            weight = (FAVOUR if is_first or is_last else 1) / (FAVOUR if is_pasted else 1)
        cost = tokens / weight / (FAVOUR if is_rule and rank == STATEMENT else 1)
        yield Part(rank, cost, at, start, TO_THE_END if is_last else end, tokens + LINE)


def _pieces(text: str, span: Span, count: Callable[[str], int]) -> Iterator[tuple[int, int]]:
    """The code blocks and paragraphs in a span. A long paragraph's first and last lines come apart,
    since users often type their request right before or after what they paste."""
    for match in _PARAGRAPH.finditer(text, span[1], min(span[2], len(text))):
        start, end = match.start(), match.start() + len(match[0].rstrip())
        head, tail = text.find("\n", start, end), text.rfind("\n", start, end)
        if match[0].startswith("```") or count(match[0]) <= SHORT:
            yield start, end
            continue
        thirds = [(start, end)] if head < 0 else [(start, head), (head + 1, tail), (tail + 1, end)]
        for first, last in (third for third in thirds if third[0] < third[1]):
            is_bulk = (first == start or last == end) and count(text[first:last]) > BULK
            yield from _with_ends_apart(text, first, last) if is_bulk else [(first, last)]


def _with_ends_apart(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """A line of bulk, with its first and last sentences apart. A request may share that line."""
    reach = min(OPENING, (end - start) // 4)
    opening = [m.end() for m in _SENTENCE_END.finditer(text, start, start + reach)]
    closing = [m.end() for m in _SENTENCE_END.finditer(text, end - reach, end - 1)]
    return list(
        pairwise(
            [start, max(opening, default=start + reach), min(closing, default=end - reach), end]
        )
    )
