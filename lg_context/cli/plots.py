"""Drawing what a replay found. It needs the `plot` extra."""

import math
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import click

from lg_context.cli.accounts import unmanaged_bill
from lg_context.cli.database import plain
from lg_context.extras import require
from lg_context.replay.sweep import Trial
from lg_context.replay.tariff import Tariff


def check(path: Path) -> None:
    """Fail before a long replay, and not after it."""
    require("matplotlib", "plot")
    if path.suffix.lower() not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
        raise click.BadParameter(
            "give a .png, .svg or .pdf file in a folder that exists.", param_hint="--plot"
        )


def save(path: Path, trials: Sequence[Trial], best: Trial | None, tariff: Tariff) -> None:
    figure = require("matplotlib.figure", "plot").Figure(figsize=(10, 4), layout="constrained")
    if best:
        _sweep(figure.subplots(), trials, best, tariff)
    else:
        _calls(figure.subplots(1, 2), trials[0], tariff)
    try:
        figure.savefig(path, dpi=110)
    except OSError as error:
        raise click.ClickException(f"The plot was not saved: {plain(error)}") from None


def _calls(panels: Any, trial: Trial, tariff: Tariff) -> None:
    (sizes, costs), calls = panels, trial.outcome.calls
    numbers = range(1, len(calls) + 1)
    for label, tokens, price, colour in (
        ("Unmanaged", [call.unmanaged.input for call in calls], tariff.unmanaged, "C1"),
        ("Managed", [call.managed.input for call in calls], tariff.managed, "C0"),
    ):
        sizes.plot(numbers, tokens, label=label, color=colour)
        costs.plot(numbers, list(accumulate(map(price, calls))), label=label, color=colour)
    sizes.axhline(trial.settings.max_input_tokens, label="Budget", color="grey", linestyle=":")
    sizes.set(title="Each prompt", ylabel="Tokens")
    sizes.yaxis.set_major_formatter("{x:,.0f}")
    costs.set(title="Billed so far, with caching", ylabel="Dollars")
    for panel in panels:
        panel.set(xlabel="Model call", ylim=(0, None))
        panel.legend()


def _sweep(panel: Any, trials: Sequence[Trial], best: Trial, tariff: Tariff) -> None:
    panel.scatter(unmanaged_bill(trials[0], tariff), 0, color="black", label="No management")
    for size in dict.fromkeys(trial.settings.max_input_tokens for trial in trials):
        points = [
            (t.dollars, t.outcome.blind) for t in trials if t.settings.max_input_tokens == size
        ]
        panel.scatter(*zip(*points, strict=True), label=f"{size:,} tokens")
    # Only the settings that no other beats on both counts are numbered, as more would overlap.
    fewest = math.inf
    for number, trial in sorted(enumerate(trials, 1), key=lambda each: each[1].dollars):
        if trial.outcome.blind < fewest:
            point = trial.dollars, (fewest := trial.outcome.blind)
            panel.annotate(number, point, xytext=(-9, -3), textcoords="offset points", ha="right")
    ring = {"s": 220, "facecolors": "none", "edgecolors": "red"}
    panel.scatter(best.dollars, best.outcome.blind, label="The best", **ring)
    panel.set(xlabel="Billed, in dollars", ylabel="Blind steps", title="Cost against blind steps")
    panel.yaxis.get_major_locator().set_params(integer=True)
    panel.legend()
