"""The bill and what is forgotten, on recorded runs, beside the peers.

    python -m benchmarks.window                   # every table
    python -m benchmarks.window --sweep out.png   # cost against what is kept, by trigger

The model and the summarizer are scripted: this measures what is sent, not what a model makes of it.
"""

import argparse
import re
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

from benchmarks import policies, recordings
from benchmarks.measures import measure
from lg_context.scripted import ScriptedModel

SUMMARY = "The assistant has been working on the user's request and has made some progress. " * 10
TABLES = [
    ("toolathlon", 128_000),
    ("toolathlon", 32_000),
    ("coding", 128_000),
    ("coding", 16_000),
    ("support", 3_500),
    ("crosswoz", 1_500),
]
BASELINE, TUNED = "LangChain as documented", "LangChain tuned"
HALVES = {"held-out": slice(1, None, 2), "tuned-on": slice(0, None, 2), "both": slice(None)}


def replay(policy, runs, budget):
    results = []
    for run in runs:
        stage = recordings.Replay(run, budget)
        summarizer = ScriptedModel(script=lambda _: SUMMARY, record=True)
        stage.play(policy(stage, budget, summarizer))
        results.append(measure(stage, summarizer, budget))
    return results


def table(name, runs, budget, chosen):
    totals = {
        label: sum(replay(policies.POLICIES[label], runs, budget), Counter()) for label in chosen
    }
    peer = totals[TUNED]
    print(f"\n{len(runs)} runs at {budget:,} tokens, {peer['calls']:,} calls: ", end="")
    print(recordings.CREDITS[name], end="\n\n")
    print(
        f"| Policy | Billed, millions | To tuned | At full price | Blind of {peer['copying']:,} "
        f"| Identifiers lost of {peer['identifiers']:,} | Shown whole | Over budget | No request "
        "| Invalid |\n" + "|---" * 10 + "|"
    )
    for label, all_ in totals.items():
        bills = " | ".join(f"{all_[key] / peer[key]:.2f}" for key in ("billed", "full price"))
        whole = f"{all_['whole'] / all_['fitting']:.1%}" if all_["fitting"] else "n/a"
        print(
            f"| {label} | {all_['billed'] / 1e6:.2f} | {bills} | {all_['blind']:,} "
            f"| {all_['lost']:,} | {whole} | {all_['over']:,} | {all_['no request']:,} "
            f"| {all_['invalid']:,} |",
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
    parser.add_argument("--half", choices=HALVES, default="held-out")
    parser.add_argument("--policies", default="", help="a pattern that picks rows by name")
    parser.add_argument("--sweep", metavar="PNG", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    half = HALVES[arguments.half]
    chosen = [p for p in policies.POLICIES if p == TUNED or re.search(arguments.policies, p)]
    if arguments.sweep:
        return sweep(list(recordings.coding(arguments.data))[half], 16_000, arguments.sweep)
    for name, budget in [arguments.only.split(":")] if arguments.only else TABLES:
        runs = list(getattr(recordings, name)(arguments.data))[half]
        table(name, runs, int(budget), chosen)
    return None


if __name__ == "__main__":
    main()
