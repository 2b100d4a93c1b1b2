"""When to compact, and which steps then leave the prompt.

The figures come from the sweep in benchmarks/window.py.
"""

from bisect import bisect_right

from lg_context.messages.fields import role
from lg_context.window.options import Size, in_tokens
from lg_context.window.steps import Step, total
from lg_context.window.window import Window

EARLIEST: Size = ("fraction", 0.35)
LEAST_BATCH = 2500
FOR_RECALL = 0.4
REWRITE = 11.5  # Writing a token to a provider's cache costs this many reads of it more.
LAST_REPLIES = 3
LAST_TALK = 0.1  # The share of the budget that recent conversation keeps.
MOST_KEPT = 0.5  # Of the room.


def over(window: Window) -> bool:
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
    if history > window.room - _for_recall(window):
        return True
    return history >= LEAST_BATCH and early and _pays(window)


def _for_recall(window: Window) -> float:
    """The room that history leaves to recall: much once most has left, and else what it used."""
    if not (recalled := window.plan.get("recalled")):
        return 0
    if window.tail > 4 * len(window.history):
        return FOR_RECALL * window.room
    return min(350, window.room / 4) if recalled["spans"] else 0


def _pays(window: Window) -> bool:
    """Whether reading the old steps again has by now cost what compacting them away would.

    That is the cheapest rhythm for a cost that recurs against one that is paid at once.
    """
    steps = _beyond_default(window)
    replies = [step.start for step in window.history if role(step.shown[0]) == "ai"]
    read = sum(s.tokens * (len(replies) - bisect_right(replies, s.start)) for s in steps)
    memory = max(window.parts["summary"], min(total(steps) // 4, window.space // 8))
    rewritten = total(window.movable) - total(steps) + memory
    return total(steps) >= LEAST_BATCH and read >= REWRITE * rewritten


def to_summarize(window: Window, trigger: list[list[Size]] | None, keep: Size | None) -> list[Step]:
    """The steps to summarize now: none, unless that frees a real amount or the budget says so."""
    if not triggered(window, trigger):
        return []
    most = MOST_KEPT * window.room
    steps = beyond(window, keep, most) if keep else _beyond_default(window)
    return steps if 3 * total(steps) >= total(window.movable) or over(window) else []


def _beyond_default(window: Window) -> list[Step]:
    """The model's last few steps stay, so that it knows what it has just done, and recent talk."""
    steps, most = window.movable, MOST_KEPT * window.room
    kept = tokens = replies = 0
    for step in reversed(steps):
        tokens += step.tokens
        talk = len(step.shown) == 1 and tokens <= LAST_TALK * window.limit
        # The oldest of the last few goes if it is large: all that stays is billed afresh.
        last_few = replies < LAST_REPLIES - (tokens > max(1000, most / 4))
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
        request = step.start < window.request  # Once it is among the latest, it counts.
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
