"""When to compact, and which steps then leave the prompt."""

from lg_context.window.sizes import Size, in_tokens
from lg_context.window.steps import Step
from lg_context.window.text import role
from lg_context.window.view import Window, total

# Chosen from the sweep in benchmarks/window.py.
TRIGGER: Size = ("fraction", 0.6)
KEEP: Size = ("fraction", 0.08)
LAST_STEPS = 3


def triggered(window: Window, trigger: list[list[Size]] | None) -> bool:
    if window.tokens - window.parts["recall"] > window.limit:
        return True
    if trigger is not None:
        return window.reached(trigger)
    # A large system prompt or request reaches the fraction alone, which is no reason to compact.
    return window.reached([[TRIGGER]]) and total(window.movable) >= 0.4 * window.room


def leaving(window: Window, keep: Size | None, most: float) -> list[Step]:
    """The oldest steps that may leave, sparing the latest ones up to `keep` and `most` tokens.

    By default the last few steps stay too, so that the model knows what it has just done.
    """
    size, steps = keep or KEEP, window.movable
    by_messages = size[0] == "messages"
    if by_messages:  # Those that count towards `keep` include the request.
        request = [step for step in window.history if step.start <= window.request < step.end]
        latest = sorted([*steps, *request], key=lambda step: step.start)
    else:
        latest = steps
    tokens = messages = 0
    first = len(window.messages)
    for count, step in enumerate(reversed(latest), 1):
        tokens += step.tokens
        wanted = messages < size[1] if by_messages else tokens <= in_tokens(size, window.limit)
        wanted = wanted or (keep is None and count <= LAST_STEPS)
        if step is not window.history[-1] and not (wanted and tokens <= most):
            break
        messages += len(step.shown)
        first = step.start
    return [step for step in steps if step.start < first]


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


def beyond(window: Window, messages: int) -> list[Step]:
    """The oldest steps that must leave for at most so many messages to stay."""
    surplus = sum(len(step.shown) for step in window.movable) + (window.request >= 0) - messages
    steps = []
    for step in window.movable:
        if surplus <= 0 or step is window.history[-1]:
            break
        steps.append(step)
        surplus -= len(step.shown)
    return steps


def to_summarize(window: Window, trigger: list[list[Size]] | None, keep: Size | None) -> list[Step]:
    """The steps to summarize now: none, unless that frees a real amount or the budget says so."""
    if not triggered(window, trigger):
        return []
    steps = leaving(window, keep, window.room * (0.5 if keep else 0.3))
    worthwhile = 3 * total(steps) >= total(window.movable)
    return steps if worthwhile or window.tokens - window.parts["recall"] > window.limit else []
