"""Compare embedding models at retrieval in English and Chinese, for `LocalEmbeddings`."""

import csv
import json
import random
import time
from pathlib import Path

import click
import numpy as np

from lg_context.embeddings import DEFAULT_MODEL, LocalEmbeddings

OTHERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]
COUNT = 300


def tools(data):
    """Queries, each with the tool that it needs."""
    texts = json.loads((data / "metatool/plugin_des.json").read_text(encoding="utf-8"))
    with open(data / "metatool/all_clean_data.csv", newline="", encoding="utf-8") as file:
        rows = random.Random(0).sample(list(csv.DictReader(file)), COUNT)
    return [(row["Query"], texts[row["Tool"]]) for row in rows], list(texts.values())


def replies(data):
    """Users' turns, each with the reply that it got."""
    dialogues = json.loads((data / "crosswoz/dialogs.json").read_text(encoding="utf-8"))
    turns = [[message["content"] for message in each["messages"]] for each in dialogues.values()]
    pairs = [pair for texts in turns for pair in zip(texts[::2], texts[1::2], strict=False)]
    pairs = random.Random(0).sample(pairs, COUNT)
    return pairs, list({reply: None for _, reply in pairs})


def in_top_8(embeddings, pairs, documents):
    queries = np.array(embeddings.embed_documents([query for query, _ in pairs]))
    best = np.argsort(-queries @ np.array(embeddings.embed_documents(documents)).T)[:, :8]
    return np.mean([documents.index(pair[1]) in row for pair, row in zip(pairs, best, strict=True)])


@click.command(help=__doc__)
@click.option("--data", type=Path, default="../shared/data", show_default=True)
@click.option("--model", "models", multiple=True, default=[DEFAULT_MODEL, *OTHERS])
def main(data, models):
    for model in models:
        embeddings = LocalEmbeddings(model)
        embeddings.embed_query("Load the model.")
        start = time.process_time()
        english, chinese = (in_top_8(embeddings, *task(data)) for task in (tools, replies))
        print(
            f"{model}: in the top 8, {english:.0%} on MetaTool (MIT) and {chinese:.0%} on "
            f"CrossWOZ (Apache-2.0); {time.process_time() - start:.0f} CPU seconds",
            flush=True,
        )


if __name__ == "__main__":
    main()
