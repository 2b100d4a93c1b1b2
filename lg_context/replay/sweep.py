"""Which settings a sweep tries, and which of them is best."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from lg_context.replay.play import Outcome, Settings

SMALLEST_BUDGET = 4000  # Under this, prompts are too short for a provider's cache to pay.
WORDS_MARGIN = 0.01  # A setting may keep this much less of the user's words than the given ones.
WORTH_A_CHANGE = 0.03  # A smaller saving on a sample may well be chance.

CHANGES: list[dict[str, Any]] = [
    {},
    {"budget": {"prefer": "fidelity"}},
    {"summarize": {"trigger": ("fraction", 0.5)}},
    {"summarize": {"trigger": ("fraction", 0.85)}},
]
"""Recall is not varied, since a replay cannot see what its quotes are worth to a reply."""
CHANGES_FOR_TOOLS: list[dict[str, Any]] = [{"clear": {"keep": 8}}, {"clear": False}]


class Trial(NamedTuple):
    settings: Settings
    outcome: Outcome
    dollars: float


def candidates(given: Settings, largest: int, *, has_tools: bool) -> Iterator[Settings]:
    """The given settings first, and then each main change, at this budget and at smaller ones.

    Larger ones are not tried, since the model may not take them. `largest` is the largest prompt
    with no management, above which budgets differ little.
    """
    half = min(given.max_input_tokens, 2 * largest) // 2000 * 1000
    smaller = [size for size in (half, half // 2000 * 1000) if size >= SMALLEST_BUDGET]
    seen = []
    for size in (given.max_input_tokens, *smaller):
        for change in CHANGES + CHANGES_FOR_TOOLS * has_tools:
            options = {name: _merged(given.options.get(name), new) for name, new in change.items()}
            settings = replace(given, max_input_tokens=size, options={**given.options, **options})
            if settings not in seen:
                seen.append(settings)
                yield settings


def _merged(old: Any, new: Any) -> Any:
    return {**old, **new} if isinstance(old, Mapping) and isinstance(new, Mapping) else new


def best(trials: list[Trial], max_blind: float) -> Trial:
    """The cheapest trial within this share of blind steps, or else the one with the fewest.

    It may neither refuse more calls than the first trial, nor keep fewer of the user's words.
    """
    given = trials[0].outcome
    fair = [
        trial
        for trial in trials
        if len(trial.outcome.refused) <= len(given.refused)
        if trial.outcome.kept_share >= given.kept_share - WORDS_MARGIN
    ]
    allowed = int(max_blind * given.copying)

    def rank(trial: Trial) -> tuple[int, float]:
        favour = 1 - WORTH_A_CHANGE * (trial is trials[0])
        return max(trial.outcome.blind, allowed), favour * trial.dollars

    return min(fair, key=rank)


def as_python(settings: Settings) -> str:
    """The keyword arguments, as `build_agent`, `ContextMiddleware` and `--options` take them."""
    given = {"max_input_tokens": settings.max_input_tokens, **settings.options}
    return ", ".join(f"{name}={_literal(value)}" for name, value in given.items())


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, tuple) and len(value) > 1:
        return "(" + ", ".join(map(_literal, value)) + ")"
    if type(value) is int and value >= 10_000:
        return f"{value:_}"
    return json.dumps(value) if isinstance(value, str) and value.isascii() else repr(value)
