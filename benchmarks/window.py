"""The bill and what is forgotten, on recorded runs, beside the peers.

    python -m benchmarks.window                   # every table
    python -m benchmarks.window --sweep out.png   # cost against what is kept, by trigger

The model and the summarizer are scripted: this measures what is sent, not what a model makes of it.
"""

import argparse
import statistics
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

from benchmarks import policies, recordings
from benchmarks.measures import measure
from lg_context.scripted import ScriptedModel

SUMMARY = "The assistant has been working on the user's request and has made some progress. " * 10
TABLES = [
    ("coding", 16_000),
    ("coding", 8_000),
    ("coding", 32_000),
    ("support", 3_500),
    ("crosswoz", 1_500),
]
BASELINE, TUNED = "LangChain as documented", "LangChain tuned"


def replay(policy, runs, budget):
    results = []
    for run in runs:
        stage = recordings.Replay(run, budget)
        summarizer = ScriptedModel(script=lambda _: SUMMARY, record=True)
        stage.play(policy(stage, budget, summarizer))
        results.append(measure(stage, summarizer, budget))
    return results


def ratio(results, baseline):
    pairs = zip(results, baseline, strict=True)
    return statistics.median(ours["billed"] / theirs["billed"] for ours, theirs in pairs)


def table(name, runs, budget, chosen):
    results = {label: replay(policies.POLICIES[label], runs, budget) for label in chosen}
    first = sum(results[BASELINE], Counter())
    print(f"\n{len(runs)} runs at {budget:,} tokens, {first['calls']:,} calls: ", end="")
    print(recordings.CREDITS[name], end="\n\n")
    print(
        f"| Policy | Billed, millions | To documented | To tuned | Identifiers lost of "
        f"{first['identifiers']:,} | Last 3 results whole | Over budget | No request | Invalid |"
    )
    print("|---" * 9 + "|")
    for label, each in results.items():
        all_ = sum(each, Counter())
        whole = f"{all_['latest whole'] / all_['latest']:.0%}" if all_["latest"] else "n/a"
        print(
            f"| {label} | {all_['billed'] / 1e6:.2f} | {ratio(each, results[BASELINE]):.2f} "
            f"| {ratio(each, results[TUNED]):.2f} | {all_['lost']:,} | {whole} "
            f"| {all_['over']:,} | {all_['no request']:,} | {all_['invalid']:,} |",
            flush=True,
        )


def sweep(runs, budget, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True)

    def plot(label, triggers, each, **style):
        totals = [sum(replay(policy, runs, budget), Counter()) for policy in each]
        billed = [total["billed"] / 1e6 for total in totals]
        kept = [100 * (1 - total["lost"] / total["identifiers"]) for total in totals]
        read = [total["tokens"] / total["calls"] for total in totals]
        for panel, values in zip(panels, (kept, read), strict=True):
            panel.plot(billed, values, label=label, **style)
        for trigger, x, y, z in zip(triggers, billed, kept, read, strict=True):
            panels[1].annotate(trigger, (x, z), xytext=(4, -9), textcoords="offset points", size=8)
            print(f"{label} {trigger}: billed {x:.2f}M, {y:.1f}% kept, prompts of {z:,.0f}")

    triggers = [0.3, 0.4, 0.5, 0.6, 0.75, 0.9]
    for label, ledger in (("lg-context", None), ("lg-context, no ledger", 0)):
        options = [{"trigger": ("fraction", t), "ledger_tokens": ledger} for t in triggers]
        each = [partial(policies.ours, clear=False, summarize=option) for option in options]
        plot(label, [f"{t:.0%}" for t in triggers], each, marker="o")
    for label in ("lg-context", BASELINE, TUNED, "deepagents"):
        name = f"{label}, defaults" if label == "lg-context" else label
        plot(name, [""], [policies.POLICIES[label]], marker="*", markersize=13, linestyle="")
    panels[0].set(ylabel="Identifiers kept, %", xlabel="Billed, millions of tokens")
    panels[1].set(ylabel="Mean prompt, tokens", xlabel="Billed, millions of tokens")
    panels[0].legend(loc="lower right")
    figure.suptitle(f"Cost against what is kept, by trigger: coding runs at {budget:,} tokens")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", metavar="NAME:BUDGET", help="one table, such as coding:16000")
    parser.add_argument("--sweep", metavar="PNG", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.sweep:
        return sweep(list(recordings.coding(arguments.data)), 16_000, arguments.sweep)
    for name, budget in [arguments.only.split(":")] if arguments.only else TABLES:
        runs = list(getattr(recordings, name)(arguments.data))
        table(name, runs, int(budget), policies.POLICIES)
    return None


if __name__ == "__main__":
    main()
