"""When to compact, and which steps then leave the prompt."""

from bisect import bisect_right
from itertools import accumulate, pairwise
from statistics import median

from lg_context.messages.fields import role
from lg_context.window.compaction.keeping import sparing
from lg_context.window.options import Size, in_tokens
from lg_context.window.prices import Fees
from lg_context.window.steps import Step, total
from lg_context.window.window import Window

REWRITE = 11.5  # Caching a token anew costs 1.25 and reading it 0.1, so (1.25 - 0.1) / 0.1 reads.
NO_SUMMARIZER = Fees(REWRITE, 0, 0)
LEAST_BATCH = 2500  # On recorded support runs, compacting fewer tokens at once raises the bill.
LEAST_FREED = 1 / 3  # So does a summary that replaces less than this share of history.
# A kept step is cached anew, so dropping a large one lowers the bill of recorded coding runs.
LARGE_TOKENS, LARGE_SHARE = 1000, 1 / 16
# Small calls are what the model copies from, so the latest stay, within this share of the room less
# so many tokens. Under a budget of 16,000 that is nothing, as there they raise the bill.
SMALL_STEP, SMALL_SHARE, SMALL_FROM = 700, 1 / 5, 3200
# A summary pays only over the calls that follow, and a young thread may well end first. So until
# the model has replied so often, one waits until the prompt is nearly full.
YOUNG = 36

# The rest are judgements.
EARLIEST, LATE = 0.35, 0.85  # A prompt that takes less of the budget is left word for word.
HEAD_START = 12  # A summary in the background starts so many usual calls before it is needed,
FIRST_START = 0.5  # but not before history takes this share of its room.
LAST_REPLIES = 3  # The model keeps this many of its own steps, to know what it has just done.
LAST_TALK = 0.05  # Recent turns without tools keep this share of the budget, for follow-ups.
MORE_KEPT = 0.25  # With `prefer="fidelity"`, recent steps of any kind keep this share.
MOST_KEPT = 0.5  # What stays takes at most this share of the room, so that history can grow again.
SUMMARY_OF_STEPS, SUMMARY_OF_SPACE = 1 / 4, 1 / 16  # The first summary likely takes the lesser.
FOR_RECALL = 0.4  # History leaves this share of the room to recall, once most of it has left.
MOSTLY_LEFT = 4  # That is when this many messages have left for each step that remains.


def over(window: Window) -> bool:
    """Whether the prompt is over its limit even without recalled text."""
    return window.tokens - window.parts["recall"] > window.limit


def room(window: Window) -> int:
    """The tokens that history, the summary and recall share."""
    return max(0, window.room - window.parts["words"])


def triggered(
    window: Window,
    trigger: list[list[Size]] | None,
    fees: Fees = NO_SUMMARIZER,
    *,
    ahead: bool = False,
) -> bool:
    """Whether to compact now. With `ahead`, in time for a summary to be written meanwhile."""
    if over(window):
        return True
    if trigger is not None:
        return window.reached(trigger)
    history, free = total(window.movable) + window.parts["summary"], room(window)
    is_recalling = window.plan.get("recalled") and window.tail > MOSTLY_LEFT * len(window.history)
    if is_recalling and history > free * (1 - FOR_RECALL):
        return True
    if ahead and history > FIRST_START * free and history > free - HEAD_START * _growth(window):
        return True
    if history < LEAST_BATCH or not window.reached([[("fraction", EARLIEST)]]):
        return False
    is_late = window.reached([[("fraction", LATE)]])
    return (is_late or not (window.budget.keeps_more or _is_young(window))) and _pays(window, fees)


def _is_young(window: Window) -> bool:
    replies = accumulate(message.type == "ai" for message in window.messages)
    return all(count < YOUNG for count in replies)


def _growth(window: Window) -> float:
    """How many tokens a call has usually added of late. One large result says little about that."""
    sizes = accumulate((step.tokens for step in window.history), initial=0)
    marks = [n for n, s in zip(sizes, window.history, strict=False) if role(s.shown[0]) == "ai"]
    return median([b - a for a, b in pairwise(marks[-HEAD_START - 1 :])] or [0])


def _pays(window: Window, fees: Fees) -> bool:
    """Whether reading the old steps again has by now cost what compacting them away would.

    Compacting sooner rewrites the provider's cache too often, and later pays for too many reads.
    """
    steps = _beyond_default(window)
    replies = [step.start for step in window.history if role(step.shown[0]) == "ai"]
    read = sum(s.tokens * (len(replies) - bisect_right(replies, s.start)) for s in steps)
    first = min(SUMMARY_OF_STEPS * total(steps), SUMMARY_OF_SPACE * window.space)
    expected = window.parts["summary"] or first
    rewritten = total(window.movable) - total(steps) + expected
    # About half of what is expected is the ledger, which no model writes.
    writing = fees.summarizer_input * total(steps) + fees.summarizer_output * expected / 2
    return total(steps) >= LEAST_BATCH and read >= fees.rewrite * rewritten + writing


def to_summarize(window: Window, keep: Size | None) -> list[Step]:
    """The steps for a summary: none, unless that frees a real amount or the budget says so."""
    most = MOST_KEPT * room(window)
    steps = sparing(window, beyond(window, keep, most)) if keep else _beyond_default(window)
    return steps if total(steps) >= LEAST_FREED * total(window.movable) or over(window) else []


def on_request(window: Window, keep: Size | None) -> list[Step]:
    """The steps to summarize when that is asked for: all but `keep`, or else all but the last."""
    return sparing(window, beyond(window, keep or ("tokens", 0), MOST_KEPT * room(window)))


def _beyond_default(window: Window) -> list[Step]:
    """The oldest steps, sparing the model's last few, recent talk, and the latest small calls."""
    steps, most = window.movable, MOST_KEPT * room(window)
    kept = tokens = replies = 0
    for step in reversed(steps):
        tokens += step.tokens
        talk = len(step.shown) == 1 and tokens <= LAST_TALK * window.limit
        more = window.budget.keeps_more and tokens <= MORE_KEPT * window.limit
        is_large = tokens > max(LARGE_TOKENS, LARGE_SHARE * window.room)
        last_few = replies < (1 if is_large else LAST_REPLIES)
        if not (tokens <= most and (last_few or talk or more)) and step is not window.history[-1]:
            break
        replies += role(step.shown[0]) == "ai"
        kept += 1
    leaving, spare = [], SMALL_SHARE * window.room - SMALL_FROM
    for step in reversed(steps[: len(steps) - kept]):
        if len(step.shown) > 1 and step.tokens <= min(SMALL_STEP, spare):
            spare -= step.tokens
        else:
            leaving.append(step)
    return sparing(window, leaving[::-1], in_use=True)


def beyond(window: Window, keep: Size, most: float) -> list[Step]:
    """The oldest steps, sparing the latest ones up to `keep` and to `most` tokens."""
    steps, by_messages = window.movable, keep[0] == "messages"
    most = most if by_messages else min(most, in_tokens(keep, window.limit))
    kept = tokens = messages = 0
    for step in reversed(steps):
        tokens += step.tokens
        messages += len(step.shown)
        request = step.start < window.request  # Keeping this step keeps the later request too.
        wanted = tokens <= most and not (by_messages and messages + request > keep[1])
        if not wanted and step is not window.history[-1]:
            break
        kept += 1
    return steps[: len(steps) - kept]


def from_a_turn(window: Window, steps: list[Step]) -> list[Step]:
    """`steps`, and any replies after them whose question is among them."""
    if not steps or steps[-1].start > window.request:
        return steps
    count = len(steps)
    for step in window.movable[count:]:
        if role(step.shown[0]) == "human" or step.start > window.request:
            break
        count += 1
    return window.movable[:count]
