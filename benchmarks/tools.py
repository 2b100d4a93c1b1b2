"""How often the right tool is in view with no history to learn from, and the schema tokens saved.

    python -m benchmarks.tools

Each query goes through `build_agent` with all of MetaTool's tools. The model is scripted.
"""

import argparse
import csv
import json
import random
import re
import tempfile
from pathlib import Path
from statistics import mean

from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.cache_vectors import KeptEmbeddings
from benchmarks.measures import SCHEMA, in_view, tokens
from lg_context import build_agent
from lg_context.embeddings import DEFAULT_MODEL
from lg_context.scripted import ScriptedModel

BUDGET = 16_000
TURNS = 4
MODELS = [DEFAULT_MODEL, "sentence-transformers/all-MiniLM-L6-v2"]


def metatool(folder):
    """The tools, under names that providers accept, and each query with its right tool."""
    legal = re.compile(r"[^\w-]").sub
    described = json.loads((folder / "metatool" / "plugin_des.json").read_bytes())
    schema = {"type": "object", "properties": {}}
    tools = [
        StructuredTool(name=legal("_", name), description=text, args_schema=schema, func=str)
        for name, text in described.items()
    ]
    with (folder / "metatool" / "all_clean_data.csv").open(newline="") as file:
        return tools, [(row["Query"], legal("_", row["Tool"])) for row in csv.DictReader(file)]


def size(schemas):
    return sum(tokens(json.dumps(schema)) for schema in schemas)


def offers(tools, embeddings, threads):
    """For each turn of each thread: whether the right tool was on offer, and the schemas sent."""
    model = ScriptedModel(record=True)
    agent = build_agent(
        model, tools, max_input_tokens=BUDGET, embeddings=embeddings, checkpointer=InMemorySaver()
    )
    for number, thread in enumerate(threads):
        config, turns = {"configurable": {"thread_id": str(number)}}, []
        for query, right in thread:
            agent.invoke({"messages": [query]}, config, durability="exit")
            prompt, sent = model.prompts.pop(), model.offered.pop()
            loaded = sum(tokens(m.text) for m in prompt if SCHEMA.search(m.text))
            turns.append((right in in_view(prompt, sent), size(sent) + loaded))
        yield turns


def row(tools, embeddings, queries):
    first = [turns[0] for turns in offers(tools, embeddings, [[query] for query in queries])]
    figures = [mean(hit for hit, _ in part) for part in (first, first[::2], first[1::2])]
    sent = mean(spent for _, spent in first)
    saved = 1 - sent / size(map(convert_to_openai_tool, tools))
    mixed = random.Random(0).sample(queries, min(600, len(queries)))
    threads = [mixed[at : at + TURNS] for at in range(0, len(mixed), TURNS)]
    later = mean(hit for turns in offers(tools, embeddings, threads) for hit, _ in turns[1:])
    return [*(f"{value:.1%}" for value in (*figures, later)), f"{sent:,.0f}", f"{saved:.1%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--models", nargs="*", default=MODELS)
    parser.add_argument("--scratch", type=Path, default=Path(tempfile.gettempdir(), "lg-context"))
    arguments = parser.parse_args()
    tools, queries = metatool(arguments.data)
    print(
        f"MetaTool (Huang et al., MIT): {len(queries):,} queries, {len(tools)} tools with "
        f"{size(map(convert_to_openai_tool, tools)):,} tokens of schemas\n\n"
        "| Ranking | Right tool in view | Odd queries | Even queries | After a change of subject "
        "| Schema tokens | Saved |\n" + "|---" * 7 + "|"
    )
    for name in [None, *arguments.models]:
        embeddings = name and KeptEmbeddings(name, arguments.scratch)
        if embeddings:
            embeddings.source.embed_query("Load the model before anything waits for it.")
            embeddings.matrix([query for query, _ in queries])
        label = f"Keywords and {name}" if name else "Keywords"
        print("|", " | ".join([label, *row(tools, embeddings, queries)]), "|", flush=True)


if __name__ == "__main__":
    main()
