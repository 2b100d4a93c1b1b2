"""The bill and what is forgotten, on recorded runs, beside the peers.

    python -m benchmarks.window [--only coding:32000]

The model and the summarizer are scripted: this measures what is sent, not what a model makes of it.
"""

import argparse
import re
import warnings
from collections import Counter
from pathlib import Path

from benchmarks import policies, recordings
from benchmarks.measures import measure
from lg_context.scripted import ScriptedModel

SUMMARY = "The assistant has been working on the user's request and has made some progress. " * 10
RUNS = {"coding": slice(1, None, 2), "toolathlon_rest": slice(None), "toolathlon": slice(None)}
"""The runs of each source that count. The other half of the coding runs was tuned on."""
TABLES = [(name, budget) for name in RUNS for budget in (32_000, 128_000)]
TUNED = "LangChain tuned"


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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", metavar="NAME:BUDGET", help="one table, such as coding:16000")
    parser.add_argument("--policies", default="", help="a pattern that picks rows by name")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    chosen = [p for p in policies.POLICIES if p == TUNED or re.search(arguments.policies, p)]
    for name, budget in [arguments.only.split(":")] if arguments.only else TABLES:
        runs = list(getattr(recordings, name)(arguments.data))[RUNS[name]]
        table(name, runs, int(budget), chosen)


if __name__ == "__main__":
    main()
