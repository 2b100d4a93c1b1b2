"""When to compact, and which steps then leave the prompt."""

from bisect import bisect_right

from lg_context.messages.fields import role
from lg_context.window.options import Size, in_tokens
from lg_context.window.steps import Step, total
from lg_context.window.window import Window

REWRITE = 11.5  # Caching a token anew costs 1.25 and reading it 0.1, so (1.25 - 0.1) / 0.1 reads.
LEAST_BATCH = 2500  # On recorded support runs, compacting fewer tokens at once raises the bill.
LEAST_FREED = 1 / 3  # So does a summary that replaces less than this share of history.
# A kept step is cached anew, so dropping a large one lowers the bill of recorded coding runs.
LARGE_TOKENS, LARGE_SHARE = 1000, 1 / 8

# The rest are judgements.
EARLIEST: Size = ("fraction", 0.35)  # A prompt that is this far from full is left word for word.
LAST_REPLIES = 3  # The model keeps this many of its own steps, to know what it has just done.
LAST_TALK = 0.1  # Recent turns without tools keep this share of the budget, for follow-ups.
MOST_KEPT = 0.5  # What stays takes at most this share of the room, so that history can grow again.
SUMMARY_OF_STEPS, SUMMARY_OF_SPACE = 1 / 4, 1 / 8  # A new summary is expected to take the lesser.
FOR_RECALL = 0.4  # History leaves this share of the room to recall, once most of it has left.
MOSTLY_LEFT = 4  # That is when this many messages have left for each step that remains.


def over(window: Window) -> bool:
    """Whether the prompt is over its limit even without recalled text."""
    return window.tokens - window.parts["recall"] > window.limit


def triggered(window: Window, trigger: list[list[Size]] | None) -> bool:
    if over(window):
        return True
    if trigger is not None:
        return window.reached(trigger)
    early = window.reached([[EARLIEST]])
    if not (early or window.plan.get("recalled")):
        return False
    history = total(window.movable) + window.parts["summary"]
    recalling = window.plan.get("recalled") and window.tail > MOSTLY_LEFT * len(window.history)
    if history > window.room * (1 - FOR_RECALL if recalling else 1):
        return True
    return history >= LEAST_BATCH and early and _pays(window)


def _pays(window: Window) -> bool:
    """Whether reading the old steps again has by now cost what compacting them away would.

    Compacting sooner rewrites the provider's cache too often, and later pays for too many reads.
    """
    steps = _beyond_default(window)
    replies = [step.start for step in window.history if role(step.shown[0]) == "ai"]
    read = sum(s.tokens * (len(replies) - bisect_right(replies, s.start)) for s in steps)
    expected = min(SUMMARY_OF_STEPS * total(steps), SUMMARY_OF_SPACE * window.space)
    rewritten = total(window.movable) - total(steps) + max(window.parts["summary"], expected)
    return total(steps) >= LEAST_BATCH and read >= REWRITE * rewritten


def to_summarize(window: Window, trigger: list[list[Size]] | None, keep: Size | None) -> list[Step]:
    """The steps to summarize now: none, unless that frees a real amount or the budget says so."""
    if not triggered(window, trigger):
        return []
    most = MOST_KEPT * window.room
    steps = beyond(window, keep, most) if keep else _beyond_default(window)
    return steps if total(steps) >= LEAST_FREED * total(window.movable) or over(window) else []


def _beyond_default(window: Window) -> list[Step]:
    """The oldest steps, sparing the model's last few and the recent turns without tools."""
    steps, most = window.movable, MOST_KEPT * window.room
    kept = tokens = replies = 0
    for step in reversed(steps):
        tokens += step.tokens
        talk = len(step.shown) == 1 and tokens <= LAST_TALK * window.limit
        large = tokens > max(LARGE_TOKENS, LARGE_SHARE * window.room)
        last_few = replies < (LAST_REPLIES - 1 if large else LAST_REPLIES)
        wanted = tokens <= most and (last_few or talk)
        if not wanted and step is not window.history[-1]:
            break
        replies += role(step.shown[0]) == "ai"
        kept += 1
    return steps[: len(steps) - kept]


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
