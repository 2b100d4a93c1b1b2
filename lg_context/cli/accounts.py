"""Printing what a replay found, as tables or as data."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from lg_context.cli.database import plain
from lg_context.replay.play import Call
from lg_context.replay.sweep import Trial, as_python
from lg_context.replay.tariff import USUAL, Tariff

ROWS = 20  # The table of calls has at most so many rows.


def as_data(trials: Sequence[Trial], best: Trial | None, tariff: Tariff) -> dict[str, Any]:
    def of_call(call: Call) -> dict[str, Any]:
        return {
            "where": call.where,
            "unmanaged_tokens": call.unmanaged.input,
            "tokens": call.managed.input,
            "unmanaged_cost": tariff.unmanaged(call),
            "cost": tariff.managed(call),
            "blind": call.is_blind,
            "freed_by": call.freed_by,
        }

    def of_trial(trial: Trial) -> dict[str, Any]:
        outcome = trial.outcome
        return {
            "options": as_python(trial.settings),
            "unmanaged_tokens": sum(call.unmanaged.input for call in outcome.calls),
            "tokens": sum(call.managed.input for call in outcome.calls),
            "unmanaged_cost": unmanaged_bill(trial, tariff),
            "cost": trial.dollars,
            "copying_steps": outcome.copying,
            "blind_steps": outcome.blind,
            "words_kept": outcome.kept_share,
            "refused": len(outcome.refused),
        }

    data = {"calls": list(map(of_call, trials[0].outcome.calls)), **of_trial(trials[0])}
    swept = {"sweep": list(map(of_trial, trials)), "best": of_trial(best)} if best else {}
    return data | {"prices": _prices(trials[0], tariff)} | swept


def unmanaged_bill(trial: Trial, tariff: Tariff) -> float:
    return sum(map(tariff.unmanaged, trial.outcome.calls))


def show(console: Console, trial: Trial, tariff: Tariff) -> None:
    """Print the calls, sampled evenly if there are many, and then the totals of all."""
    outcome, calls, limit = trial.outcome, trial.outcome.calls, trial.settings.max_input_tokens
    rows, every = [], -(-len(calls) // ROWS)
    for start in range(0, len(calls), every):
        group = calls[start : start + every]
        nodes = dict.fromkeys(node for call in group for node in call.freed_by)
        sizes = f"{group[-1].unmanaged.input:,}", f"{group[-1].managed.input:,}"
        rows.append((f"{start + len(group):,}", *sizes, ", ".join(nodes)))
    console.print(_table(("Call", "Unmanaged", "Managed", "Compacted by"), rows, left=3), "")
    sizes_of = [c.unmanaged.input for c in calls], [c.managed.input for c in calls]
    whole = unmanaged_bill(trial, tariff)
    totals = [
        ("Billed, with prompt caching", _dollars(whole), _of(trial.dollars, whole)),
        ("Input tokens", *(f"{sum(each):,}" for each in sizes_of)),
        ("Largest prompt", *(f"{max(each):,}" for each in sizes_of)),
        (f"Calls over {limit:,} tokens", *(f"{sum(n > limit for n in s):,}" for s in sizes_of)),
        (f"Blind steps, of {outcome.copying:,} that copy", "0", f"{outcome.blind:,}"),
        ("The user's words kept", "100%", _share(outcome.kept_share)),
    ]
    console.print(_table((f"{len(calls):,} calls", "Unmanaged", "Managed"), totals, left=0))
    console.print(Text(f"\nPrices: {_prices(trial, tariff)}."), soft_wrap=True)


def show_sweep(console: Console, trials: Sequence[Trial], best: Trial, tariff: Tariff) -> None:
    whole, given = unmanaged_bill(trials[0], tariff), trials[0].outcome
    rows = [("", _dollars(whole), "0", "100%", "No management")]
    for number, trial in enumerate(trials, 1):
        outcome, label = trial.outcome, as_python(trial.settings).partition("=")[2]
        label += f" ({len(outcome.refused):,} calls do not fit)" if outcome.refused else ""
        figures = _of(trial.dollars, whole), f"{outcome.blind:,}", _share(outcome.kept_share)
        rows.append((f"{'* ' if trial is best else ''}{number}", *figures, plain(label)))
    headings = "", "Billed", f"Blind of {given.copying:,}", "Words", "Budget and options"
    console.print(_table(headings, rows, left=4))
    summarizer = "summarizer=summarizer, " * best.settings.has_summarizer
    line = f"build_agent(model, tools, {summarizer}{as_python(best.settings)})"
    prices, rule = _prices(trials[0], tariff), "The best within --max-blind is marked *"
    console.print(Text(f"\nPrices: {prices}.\n{rule}:\n\n    {plain(line)}"), soft_wrap=True)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]], *, left: int) -> Table:
    table = Table(box=None, pad_edge=False)
    for at, heading in enumerate(headings):
        table.add_column(heading, justify="left" if at == left else "right", no_wrap=at != left)
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _prices(trial: Trial, tariff: Tariff) -> str:
    if tariff.prices is not USUAL:
        return "yours"
    models = set(map(tariff.model_of, trial.outcome.calls))
    listed = f"those listed for {plain(', '.join(sorted(filter(None, models))))}"
    usual = "$1 for a million input tokens and $5 for output, where no model's are known"
    return "; ".join([listed] * any(models) + [usual] * ("" in models))


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 else f"${amount:.4f}"


def _of(amount: float, whole: float) -> str:
    return f"{_dollars(amount)} ({amount / whole:.0%})" if whole else _dollars(amount)


def _share(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{int(100 * share)}%"
