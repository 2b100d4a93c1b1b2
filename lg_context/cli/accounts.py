"""Showing each call's tokens and cost, with and without management."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from rich.console import Console
from rich.table import Table

from lg_context.extras import require
from lg_context.window.prices import Prices
from lg_context.window.usage import Usage

BASE = Prices()
ROWS = 40  # The most rows in the printed table.


@dataclass(frozen=True)
class Call:
    unmanaged_tokens: int
    tokens: int
    unmanaged_cost: float
    cost: float
    """Both costs are in tokens at the base price. A cached token counts 0.1, and a new one 1.25."""
    freed_by: list[str]

    @classmethod
    def between(cls, before: Usage, after: Usage) -> "Call":
        return cls(
            after.unmanaged_tokens - before.unmanaged_tokens,
            after.input_tokens - before.input_tokens,
            round(1e6 * (after.unmanaged_cost(BASE) - before.unmanaged_cost(BASE)), 1),
            round(1e6 * (after.cost(BASE) - before.cost(BASE)), 1),
            [node for node, freed in after.freed.items() if freed != before.freed.get(node)],
        )


def totals(calls: Sequence[Call]) -> dict[str, int]:
    names = ("unmanaged_tokens", "tokens", "unmanaged_cost", "cost")
    return {name: round(sum(getattr(call, name) for call in calls)) for name in names}


def show(console: Console, calls: Sequence[Call], limit: int) -> None:
    """Print a table of the calls, sampled evenly if there are many, and the totals of all."""
    table = Table(box=None, pad_edge=False)
    for heading in ("Call", "Unmanaged", "Managed"):
        table.add_column(heading, justify="right")
    table.add_column("Compacted by")
    every = -(-len(calls) // ROWS)
    for start in range(0, len(calls), every):
        group = calls[start : start + every]
        nodes = dict.fromkeys(node for call in group for node in call.freed_by)
        sizes = (f"{group[-1].unmanaged_tokens:,}", f"{group[-1].tokens:,}")
        table.add_row(str(start + len(group)), *sizes, ", ".join(nodes))
    console.print(table)
    all_, largest = totals(calls), max(call.tokens for call in calls)
    console.print(f"\nLargest prompt: {largest:,} tokens, of a budget of {limit:,}.")
    for label, name in (("Input tokens", "tokens"), ("Billed with prompt caching", "cost")):
        ours, theirs = all_[name], all_[f"unmanaged_{name}"]
        console.print(f"{label}: {ours:,} managed, {theirs:,} unmanaged ({ours / theirs:.0%}).")


def plot(calls: Sequence[Call], limit: int, path: Path) -> None:
    figure = require("matplotlib.figure", "plot").Figure(figsize=(10, 3.8), layout="constrained")
    sizes, costs = figure.subplots(1, 2)
    numbers = range(1, len(calls) + 1)
    for label, prefix, colour in (("Unmanaged", "unmanaged_", "C1"), ("Managed", "", "C0")):
        tokens, cost = ([getattr(c, prefix + name) for c in calls] for name in ("tokens", "cost"))
        sizes.plot(numbers, tokens, label=label, color=colour)
        costs.plot(numbers, list(accumulate(cost)), label=label, color=colour)
    sizes.axhline(limit, label="Budget", color="grey", linestyle=":")
    for panel, title in ((sizes, "Tokens in each prompt"), (costs, "Billed so far, with caching")):
        panel.set(title=title, xlabel="Model call", ylabel="Tokens", ylim=(0, None))
        panel.yaxis.set_major_formatter("{x:,.0f}")
        panel.legend()
    figure.savefig(path, dpi=110)
