"""The old steps that outlast a fold or a summary, because the model still works from them."""

import re
from collections import deque
from collections.abc import Iterator

from lg_context.messages.calls import calls
from lg_context.messages.content import body
from lg_context.values import strings
from lg_context.window.steps import Step
from lg_context.window.window import Window

KEPT_THROUGH = 1 / 4  # A plan and excluded results outlast a cut within this share of the room.
# These were tuned on recorded runs.
RECENT = 15  # A result is in use if the model has copied from it within so many calls,
COPIES = 2  # in at least so many of them. One copy is often all that a result was fetched for.
IN_USE_SHARE, IN_USE_FROM = 1 / 5, 3200  # Such results keep this share, less so many tokens.
SHORTEST, LONGEST = 8, 200  # A shorter value matches by chance, and a longer one was composed.
MOST_VALUES = 40  # Only so many values of one call are looked for, to bound the time.

_PLANNING = re.compile(r"todo|(?<![a-z])plan(?![a-z])|task_?list", re.I)


def sparing(window: Window, steps: list[Step], *, in_use: bool = False) -> list[Step]:
    """These steps, less those that are worth keeping, and if asked less those that are in use."""
    kept = [*worth_keeping(window), *(_in_use(window) if in_use else ())] if steps else []
    return [step for step in steps if step not in kept]


def worth_keeping(window: Window) -> list[Step]:
    """The step with the model's latest plan, and those with excluded results, while they fit."""
    excluded, has_plan = window.plan.get("excluded", ()), False
    kept, left = [], KEPT_THROUGH * window.room
    for step in reversed(window.movable):
        made = calls(step.shown[0]) if len(step.shown) > 1 else ()
        is_plan = not has_plan and any(_is_plan(call["name"], call["args"]) for call in made)
        has_plan |= is_plan
        if (is_plan or any(call["name"] in excluded for call in made)) and step.tokens <= left:
            kept.append(step)
            left -= step.tokens
    return kept


def _is_plan(tool: str, arguments: object) -> bool:
    """Whether a call writes a todo list or a plan, as deepagents' `write_todos` does."""
    if not isinstance(arguments, dict) or not _PLANNING.search(" ".join([tool, *arguments])):
        return False
    return any(isinstance(value, list) or "\n" in str(value) for value in arguments.values())


def _in_use(window: Window) -> Iterator[Step]:
    """Steps whose results the model is working through, such as a list of records to enter."""
    left = IN_USE_SHARE * window.room - IN_USE_FROM
    steps = [step for step in window.movable if len(step.shown) > 1] if left > 0 else []
    seen, recent = set[str](), deque[tuple[int, set[str]]](maxlen=RECENT)
    for step in steps[-2 * RECENT :]:
        values = _values(step) - seen  # A repeated value can be copied from the earlier call.
        seen |= values
        recent.append((step.start, values))
    for step in steps:
        if step.tokens <= left:
            text = "\n".join(map(body, step.shown[1:]))
            later = (values for start, values in recent if start > step.start)
            if sum(any(value in text for value in values) for values in later) >= COPIES:
                left -= step.tokens
                yield step


def _values(step: Step) -> set[str]:
    texts = strings([call["args"] for call in calls(step.shown[0])], keys=False)
    lines = (line.strip(" \t-*,") for text in texts for line in text.splitlines())
    return set([line for line in lines if SHORTEST <= len(line) <= LONGEST][:MOST_VALUES])
