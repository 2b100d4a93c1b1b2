"""The last resort that brings a prompt within its limit, giving up the least useful parts first."""

from collections.abc import Callable, Iterator

from langchain_core.messages import BaseMessage

from lg_context.messages.calls import read_by_model
from lg_context.messages.content import body
from lg_context.window import quotes
from lg_context.window.budget import BudgetError
from lg_context.window.compaction import attachments, cuts, keeping, ledger, views, words
from lg_context.window.options import Size
from lg_context.window.placeholders import UNDERSHOOT, clip
from lg_context.window.plan import Plan
from lg_context.window.steps import Step
from lg_context.window.window import Window

# These are all judgements.
REFILL = 0.6  # History keeps this share of its room, as rare, deep cuts spare the provider's cache.
FILLER_TOKENS = 24  # A cut may need filler messages to keep the prompt valid.
MARK_TOKENS = 16  # A shortened result may also carry a hint on how to read the rest.
TRIES = 4  # Marks, and the user's own counter, can leave shortened results still too long.
CALL_CHARACTERS = 80  # This much of a message is left to show what it was about.
ROOMY = 0.8  # What was squeezed returns only within this share of the limit, or it would soon go.
LEAST_SUMMARY = 120  # A summary of fewer characters says too little to be worth sending.


def fit(window: Window, keep: Size | None = None) -> Window:
    """The window within its limit, with anything that was squeezed back if there is room again."""
    window = attachments.within_limits(window)
    if window.tokens <= window.limit:
        return relaxed(window)
    check_possible(window)
    stages: list[Callable[[Window], Window]] = [
        shorten_oversized,
        attachments.without_old,
        lambda w: drop_history(w, keep),
        lambda w: _shorten_results(w, w.room // 2),
        _squeeze_summary,
        _drop_recall,
        _squeeze_words,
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
    return window  # It fits by our count, if not by the safety margin, so let the provider judge.


def relaxed(window: Window) -> Window:
    plan = window.plan
    whole = [view for view in window.views.values() if view.get("kind") != "squeezed"]
    undone: list[Plan] = []
    undone += [{"squeezed_words": None}] * (plan.get("squeezed_words") is not None)
    undone += [{"squeezed": None}] * ((plan.get("squeezed") or [""])[0] == window.request_id)
    undone += [{"shortened": {}}] * bool(plan.get("shortened"))
    undone += [{"views": whole}] * (len(whole) < len(window.views))
    for change in undone:
        # The user's words matter too much to wait for a margin.
        most = window.limit * (1 if "squeezed_words" in change else ROOMY)
        if window.tokens <= most and (other := window.edit(**change)).tokens <= most:
            window = other
    return window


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
    free = cuts.room(window) - window.parts["summary"] - window.parts["recall"] - FILLER_TOKENS
    steps = cuts.beyond(window, keep or ("fraction", 1.0), free * (1 if keep else REFILL))
    if not (steps := keeping.sparing(window, cuts.from_a_turn(window, steps))):
        return window
    leaving = [message for step in steps for message in window.messages[step.start : step.end]]
    changes = Plan()
    if window.ledger is not None:
        size = window.budget.counter.text(window.ledger["text"] or "")  # There is no room to grow.
        changes["ledger"] = ledger.updated(window, leaving, (), size)
    if "words" in window.plan:  # Summarize keeps this thread's words, and these must not be missed.
        changes |= words.updated(window, leaving, afresh=False)
    return window.without(steps, **changes)


def _results(steps: list[Step]) -> Iterator[BaseMessage]:
    return (m for step in steps for m in read_by_model(step.shown)[1:] if m.type == "tool")


def shorten_oversized(window: Window) -> Window:
    most = views.limit(window, capped=False)
    large = [result for _, result in views.oversized(window, most)]
    return views.excerpted(window, large, most, "squeezed")


def _shorten_results(window: Window, least: int) -> Window:
    """Cut the longest results to one size that fits, but leave `least` tokens in all."""
    count = window.budget.counter.remembered
    for _ in range(TRIES):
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
        view = window.views.get(result.id)
        text = (view and view["text"]) or body(quotes.expanded(original, window.lookup))
        length = min(len(text), lengths.get(str(result.id), len(text)), views.LONG_TOKEN * tokens)
        while length and (size := count(clip(text, length)) + MARK_TOKENS) > tokens:
            length = int(length * UNDERSHOOT * tokens / size)
        lengths[str(result.id)] = length
    unseen = {message.id for message in window.history[-1].shown}
    change = window.edit_unseen if all(result.id in unseen for result in results) else window.edit
    return change(shortened=lengths)


def _shorten_calls(window: Window) -> Window:
    speakers = [m for step in window.movable for m in step.shown if m.id and m.type != "tool"]
    lengths = {str(message.id): CALL_CHARACTERS for message in speakers}
    return window.edit(shortened={**window.plan.get("shortened", {}), **lengths})


def _squeeze_summary(window: Window) -> Window:
    while window.memory and (over := window.tokens - window.limit) > 0:
        length = int(len(window.memory) * (UNDERSHOOT - over / window.parts["summary"]))
        window = window.edit(squeezed=[window.request_id, length if length > LEAST_SUMMARY else 0])
    return window


def _squeeze_words(window: Window) -> Window:
    while window.parts["words"] and (over := window.tokens - window.limit) > 0:
        spans = [span for block in window.words for span in block]
        share = UNDERSHOOT - (over + words.FRAME) / window.parts["words"]
        fewer = words.chosen(window, spans, int(share * words.tokens_in(window, spans)))
        window = window.edit(squeezed_words=fewer if fewer != spans else [])
    return window


def _drop_recall(window: Window) -> Window:
    while (recalled := window.plan.get("recalled")) and window.parts["recall"]:
        if (over := window.tokens - window.limit) <= 0:
            break
        count = int(len(recalled["spans"]) * (1 - over / window.parts["recall"]))
        spans = recalled["spans"][-count:] if count > 0 else []
        window = window.edit(recalled={"request": recalled["request"], "spans": spans})
    return window
