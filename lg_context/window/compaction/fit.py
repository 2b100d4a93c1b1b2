"""The backstop: whatever it takes to bring a prompt within its limit, least loss first."""

from collections.abc import Callable, Iterator

from langchain_core.messages import BaseMessage

from lg_context.messages.content import body
from lg_context.window import quotes
from lg_context.window.budget import BudgetError
from lg_context.window.compaction import cuts, ledger
from lg_context.window.options import Size
from lg_context.window.placeholders import clip
from lg_context.window.steps import Step
from lg_context.window.window import Window

REFILL = 0.6
"""How much of its room history keeps. Trimming deep and rarely spares the provider's cache."""
SLACK = 24  # Tokens for the fillers that a cut may need.


def fit(window: Window, keep: Size | None = None) -> Window:
    """Parts give way in this order: old history, the summary, recalled text, the latest results."""
    if window.tokens <= window.limit:
        return window
    check_possible(window)
    stages: list[Callable[[Window], Window]] = [
        shorten_oversized,
        lambda w: drop_history(w, keep),
        lambda w: _shorten_results(w, w.room // 2),
        _squeeze_summary,
        _drop_recall,
        lambda w: _shorten_results(w, 0),
        _shorten_calls,
        lambda w: w.without(w.movable),
    ]
    for stage in stages:
        window = stage(window)
        if window.tokens <= window.limit:
            return window
    if window.tokens > window.budget.limit:
        raise _too_large(window, window.tokens)
    return window  # Over only by a correction, which is a guess: the provider will judge.


def check_possible(window: Window) -> None:
    """Raise before anything is spent or deleted for a prompt that cannot fit."""
    needed = sum(window.parts[part] for part in ("system", "tools", "request"))
    if needed > window.budget.limit:
        raise _too_large(window, needed)


def _too_large(window: Window, needed: int) -> BudgetError:
    parts, limit = window.parts, window.budget.limit
    rest = needed - parts["system"] - parts["tools"] - parts["request"]
    return BudgetError(
        f"The prompt needs {needed:,} tokens and the budget allows {limit:,}: the current request "
        f"takes {parts['request']:,}, the system prompt {parts['system']:,}, tool schemas "
        f"{parts['tools']:,} and pinned messages {rest:,}. Shorten one of these, or raise "
        "max_input_tokens.",
        needed,
        limit,
    )


def drop_history(window: Window, keep: Size | None) -> Window:
    free = window.room - window.parts["summary"] - window.parts["recall"] - SLACK
    steps = cuts.beyond(window, keep or ("fraction", 1.0), free * (1 if keep else REFILL))
    steps = cuts.from_a_turn(window, steps)
    if not steps:
        return window
    if window.ledger is None:
        return window.without(steps)
    size = window.budget.counter.text(window.ledger["text"] or "")  # There is no room to grow.
    leaving = [message for step in steps for message in window.messages[step.start : step.end]]
    return window.without(steps, ledger=ledger.updated(window, leaving, (), size))


def _results(steps: list[Step]) -> Iterator[BaseMessage]:
    return (message for step in steps for message in step.shown[1:] if message.type == "tool")


def oversized(window: Window) -> list[BaseMessage]:
    """Results whose text takes more than a quarter of the budget."""
    quarter = window.budget.limit // 4
    large = [step for step in window.movable if step.tokens > quarter]
    return [m for m in _results(large) if window.budget.counter.remembered(body(m)) > quarter]


def shorten_oversized(window: Window) -> Window:
    return _shorten(window, oversized(window), window.budget.limit // 4)


def _shorten_results(window: Window, least: int) -> Window:
    """Share what is left among the results, down to `least` tokens in all."""
    count = window.budget.counter.remembered
    for _ in range(4):  # The marks, and the user's own counter, can make a first try fall short.
        sized = sorted(((count(body(m)), m) for m in _results(window.movable)), key=lambda p: p[0])
        left = max(least, sum(size for size, _ in sized) - (window.tokens - window.limit))
        while sized and sized[0][0] * len(sized) <= left:
            left -= sized.pop(0)[0]
        if not sized:
            break
        window = _shorten(window, [message for _, message in sized], left // len(sized))
    return window


def _shorten(window: Window, results: list[BaseMessage], tokens: int) -> Window:
    if not results:
        return window
    count = window.budget.counter.text
    lengths = dict(window.plan.get("shortened", {}))
    for result in results:
        if (original := window.lookup(str(result.id))) is None:
            continue
        text = body(quotes.expanded(original, window.lookup))
        length = min(len(text), lengths.get(str(result.id), len(text)), 8 * tokens)
        while length and (size := count(clip(text, length)) + 16) > tokens:
            length = int(length * 0.97 * tokens / size)
        lengths[str(result.id)] = length
    unseen = {message.id for message in window.history[-1].shown}
    change = window.edit_unseen if all(result.id in unseen for result in results) else window.edit
    return change(shortened=lengths)


def _shorten_calls(window: Window) -> Window:
    speakers = [m for step in window.movable for m in step.shown if m.id and m.type != "tool"]
    lengths = {str(message.id): 80 for message in speakers}
    return window.edit(shortened={**window.plan.get("shortened", {}), **lengths})


def _squeeze_summary(window: Window) -> Window:
    while window.memory and (over := window.tokens - window.limit) > 0:
        characters = int(len(window.memory) * (0.97 - over / window.parts["summary"]))
        window = window.edit(squeezed=[window.request_id, characters if characters > 120 else 0])
    return window


def _drop_recall(window: Window) -> Window:
    while (recalled := window.plan.get("recalled")) and window.parts["recall"]:
        if (over := window.tokens - window.limit) <= 0:
            break
        count = int(len(recalled["spans"]) * (1 - over / window.parts["recall"]))
        spans = recalled["spans"][-count:] if count > 0 else []
        window = window.edit(recalled={"request": recalled["request"], "spans": spans})
    return window
