"""How often the semantic cache hits, and how often wrongly, beside a fixed cosine threshold.

The model is scripted. Questions come shuffled, each in a new thread, from an empty cache.
"""

import csv
import json
import random
import tempfile
from pathlib import Path

import click
import numpy as np
from langchain_core.messages import AIMessage, HumanMessage

from benchmarks.cache_answers import STYLES, answer
from benchmarks.cache_vectors import KeptEmbeddings
from lg_context.cache import ResponseCache
from lg_context.cache.semantic.scale import PROBES
from lg_context.embeddings import DEFAULT_MODEL
from lg_context.nodes.cache import CacheLookup, CacheStore
from lg_context.scripted import ScriptedModel

RULES = {"cosine 0.92": {"threshold": 0.92}, "default": {}}
SHUFFLES = (2, 3, 4)  # The bar moves by chance, so figures are means over these orders.
MODEL = ScriptedModel()


class Bot:
    """The two nodes around a model whose reply is given. The reply's name is its label."""

    def __init__(self, embeddings, path=":memory:", **options):
        self.cache = ResponseCache(path, embeddings, shared=True, **options)
        self.lookup = CacheLookup(self.cache, MODEL)
        self.store = CacheStore(self.lookup)

    def ask(self, question, reply, label=None):
        """The cached reply, or None after storing this one."""
        messages = [HumanMessage(question)]
        if update := self.lookup.invoke({"messages": messages}):
            return update["messages"][0]
        self.store.invoke({"messages": [*messages, AIMessage(reply, name=label)]})
        return None


def part_of(rows, part):
    """The rule's constants were chosen on the even rows."""
    return rows[
        {"all": slice(None), "tuning": slice(0, None, 2), "held-out": slice(1, None, 2)}[part]
    ]


def turns_of(data, embeddings, style, part, seed=1):
    with open(data / "banking77/train.csv", newline="", encoding="utf-8") as file:
        rows = part_of(list(csv.DictReader(file)), part)
    chance = random.Random(1)
    turns = [(r["text"], answer(r["category"], style, chance), r["category"]) for r in rows]
    random.Random(seed).shuffle(turns)
    embeddings.matrix([text for turn in turns for text in turn[:2]] + PROBES)
    return turns


def banking(turns, embeddings, **options):
    """The share of hits, the share of those that are another intent's answer, and the cache's own
    measure of that share."""
    bot = Bot(embeddings, **options)
    right = [served.name == turn[2] for turn in turns if (served := bot.ask(*turn))]
    wrong = right.count(False) / max(len(right), 1)
    return len(right) / len(turns), wrong, bot.cache.stats().measured_error or 0


def by_threshold(turns, embeddings):
    """Hits and errors of a plain cache at each cosine from 0.85 to 0.995."""
    vectors, labels = embeddings.matrix([turn[0] for turn in turns]), [turn[2] for turn in turns]
    cosines, points = vectors @ vectors.T, []
    for threshold in np.arange(0.85, 0.996, 0.0025):
        is_stored, right = np.zeros(len(turns)), []
        for at, row in enumerate(cosines):
            nearest = (row * is_stored).argmax()
            if is_stored[nearest] and row[nearest] >= threshold:
                right.append(labels[nearest] == labels[at])
            else:
                is_stored[at] = 1
        points.append((len(right) / len(turns), right.count(False) / max(len(right), 1)))
    return points


def read_pairs(data, name, count):
    """Pairs after the first `count`, on which the rule's constants were chosen."""
    if name == "quora":
        rows = json.loads((data / "quora/pairs.json").read_text(encoding="utf-8"))
        pairs = [(row["text_a"], row["text_b"], row["label"]) for row in rows]
    else:
        with open(data / "paws/pairs.tsv", newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        pairs = [(row["sentence1"], row["sentence2"], int(row["label"])) for row in rows]
    return pairs[count : 2 * count]


def served(pairs, embeddings, **options):
    """For each label, whether each pair's second text got the answer to its first."""
    embeddings.matrix([text for pair in pairs for text in pair[:2]] + [*PROBES, "OK."])
    outcomes = {0: [], 1: []}
    bot = Bot(embeddings, **options)
    for first, second, label in pairs:
        bot.cache.clear()
        bot.ask(first, "OK.")
        outcomes[label].append(bot.ask(second, "OK.") is not None)
    return outcomes


def plot(turns, embeddings, part, path):
    import matplotlib.pyplot as plt

    ours = {
        bound: banking(turns, embeddings, max_error=bound) for bound in (0.005, 0.01, 0.02, 0.04)
    }
    curves = {
        "lg-context, by max_error": ours.values(),
        "Cosine threshold": by_threshold(turns, embeddings),
    }
    figure, axes = plt.subplots(figsize=(7, 4.2), layout="constrained")
    for name, points in curves.items():
        axes.plot(*([100 * point[at] for point in points] for at in (1, 0)), marker=".", label=name)
    for bound, (hits, wrong, _) in ours.items():
        axes.annotate(
            f"{bound:.1%}", (100 * wrong, 100 * hits), xytext=(7, -11), textcoords="offset points"
        )
    axes.set(xlabel="Wrong answers among hits (%)", ylabel="Questions answered by the cache (%)")
    axes.set(
        xlim=(0, 5), ylim=0, title=f"Banking77 ({part}), {embeddings.model.rpartition('/')[2]}"
    )
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=120)


@click.command(help=__doc__)
@click.option("--data", type=Path, default="../shared/data", show_default=True)
@click.option("--model", "models", multiple=True, default=[DEFAULT_MODEL], show_default=True)
@click.option("--style", "styles", multiple=True, type=click.Choice(STYLES), default=list(STYLES))
@click.option("--part", type=click.Choice(["all", "tuning", "held-out"]), default="held-out")
@click.option("--vectors", type=Path, default=Path(tempfile.gettempdir(), "lg-context-vectors"))
@click.option("--plot", "image", type=Path, help="Draw hits against errors here instead.")
def main(data, models, styles, part, vectors, image):
    for model in models:
        embeddings = KeptEmbeddings(model, vectors)
        if image:
            return plot(turns_of(data, embeddings, styles[0], part), embeddings, part, image)
        print(f"{model}\n  Banking77 (PolyAI, CC BY 4.0), {part}")
        played = {
            style: [turns_of(data, embeddings, style, part, seed) for seed in SHUFFLES]
            for style in styles
        }
        plain = [by_threshold(turns, embeddings) for turns in played[styles[0]]]
        for bound in (0.01, 0.02):
            best = [max((h for h, wrong in each if wrong <= bound), default=0) for each in plain]
            print(f"    At most {bound:.0%} wrong. The best threshold: {np.mean(best):.1%} hits")
            for style in styles:
                runs = [banking(turns, embeddings, max_error=bound) for turns in played[style]]
                hits, wrong, measured = np.mean(runs, axis=0)
                print(
                    f"      {style:10} {hits:6.1%} hits, {wrong:.2%} wrong "
                    f"(at worst {max(run[1] for run in runs):.2%}), {measured:.2%} measured",
                    flush=True,
                )
        for name, credit, count in (("quora", "Quora", 1000), ("paws", "PAWS (Google)", 500)):
            print(f"  {credit}: pairs served")
            for rule, options in RULES.items():
                different, same = served(
                    read_pairs(data, name, count), embeddings, **options
                ).values()
                print(
                    f"    {rule:12} {sum(same)} of {len(same)} with one meaning, "
                    f"{sum(different)} of {len(different)} with two",
                    flush=True,
                )
    return None


if __name__ == "__main__":
    main()
