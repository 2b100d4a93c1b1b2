"""`lg-context demo`: a long chat and a deletion, through a real graph on real SQLite files."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from langchain_core.messages import BaseMessage, HumanMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from rich.console import Console

from lg_context.checkpoint import PurgingCheckpointer
from lg_context.cli import accounts
from lg_context.nodes.model import CallModel
from lg_context.nodes.summarize import Summarize
from lg_context.nodes.trim import Trim
from lg_context.scripted import ScriptedModel
from lg_context.window.budget import Budget
from lg_context.window.plan import ContextState
from lg_context.window.usage import Usage

SECRET = "sk-demo-7Qx41vKp9"
THREAD: RunnableConfig = {"configurable": {"thread_id": "demo"}}
BUDGET = 4000
CITIES = ("Lisbon", "Porto", "Madrid", "Seville", "Valencia", "Lyon", "Turin", "Zurich")
TOPICS = ("trains", "hotels", "food", "museums", "day trips")
ADVICE = (
    "On {topic} in {city}: book a few weeks ahead if you travel in summer, and compare the local "
    "site with the big agencies, since prices differ by the day of the week. Mornings are quieter "
    "than afternoons, and most places near the centre can be reached on foot or by one short ride. "
    "Keep some slack in the plan for delays and for things that you find on the way. "
)


def _questions() -> Iterator[HumanMessage]:
    for number, (city, topic) in enumerate(product(CITIES, TOPICS)):
        if number == 2:
            yield HumanMessage(f"My booking API key is {SECRET}.", id="secret")
        else:
            yield HumanMessage(f"What should I know about {topic} in {city}?")


def _answer(prompt: list[BaseMessage]) -> str:
    topic, found, city = prompt[-1].text.partition("about ")[2].rstrip("?").partition(" in ")
    return ADVICE.format(topic=topic, city=city) * 4 if found else "Got it."


def _chat(checkpointer: BaseCheckpointSaver[Any]) -> tuple[Any, list[accounts.Call]]:
    budget = Budget(BUDGET)
    builder = StateGraph(ContextState)
    model = CallModel(ScriptedModel(script=_answer), budget)
    builder.add_sequence(
        [("summarize", Summarize(None, budget)), ("trim", Trim(budget)), ("model", model)]
    )
    builder.add_edge(START, "summarize")
    graph, calls, before = builder.compile(checkpointer=checkpointer), [], Usage()
    for question in _questions():
        after = Usage.of(graph.invoke({"messages": [question]}, THREAD))  # type: ignore[call-overload]
        calls.append(accounts.Call.between(before, after))
        before = after
    return graph, calls


def _remove_secret(graph: Any, path: Path) -> str:
    graph.update_state(THREAD, {"messages": [RemoveMessage(id="secret")]})
    history = list(graph.get_state_history(THREAD))
    holding = sum(SECRET in repr((snapshot.values, snapshot.tasks)) for snapshot in history)
    files = [file.read_bytes() for file in path.parent.glob(f"{path.name}*")]
    copies = sum(data.count(SECRET.encode()) for data in files)
    return (
        f"{holding} of {len(history)} checkpoints hold it; {copies} copies in "
        f"{sum(map(len, files)) / 1e6:.1f} MB of files"
    )


@click.command()
def demo() -> None:
    """Run a long chat, then remove a secret. Needs no key and no network."""
    if "TIKTOKEN_CACHE_DIR" not in os.environ:
        os.environ.setdefault("LG_CONTEXT_TOKENIZER", "estimate")
    console, results = Console(highlight=False, soft_wrap=True), {}
    console.print(
        "The replies are scripted. The graph, its summaries and the SQLite files are real.\n"
    )
    with TemporaryDirectory() as folder:
        for name, purging in (("SqliteSaver", False), ("PurgingCheckpointer", True)):
            path = Path(folder, f"{name}.sqlite")
            with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
                saver = SqliteSaver(connection)
                graph, calls = _chat(PurgingCheckpointer(saver) if purging else saver)
                results[name] = _remove_secret(graph, path)
    accounts.show(console, calls, BUDGET)
    console.print("\nTurn 3 held an API key. After a RemoveMessage for it:")
    for name, result in results.items():
        console.print(f"  {name + ':':21}{result}")
