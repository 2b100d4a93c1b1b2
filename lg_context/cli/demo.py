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
from rich.console import Console

from lg_context.agent import build_agent
from lg_context.checkpoint import PurgingCheckpointer
from lg_context.cli import accounts
from lg_context.replay.play import Outcome, Replay, Settings
from lg_context.replay.recording import Recording
from lg_context.replay.sweep import Trial
from lg_context.replay.tariff import Tariff
from lg_context.scripted import ScriptedModel
from lg_context.window.usage import Usage

SECRET = "sk-demo-7Qx41vKp9"
THREAD: RunnableConfig = {"configurable": {"thread_id": "demo"}}
BUDGET = 8000
RULE, LAST_QUESTION = "Never suggest flights.", "How do I get from Lyon to Zurich?"
CITIES = ("Lisbon", "Porto", "Madrid", "Seville", "Lyon", "Zurich")
TOPICS = ("trains", "hotels", "food", "museums", "day trips")
ADVICE = (
    "On {topic} in {city}: book a few weeks ahead if you travel in summer, and compare the local "
    "site with the big agencies, since prices differ by the day of the week. Mornings are quieter "
    "than afternoons, and most places near the centre can be reached on foot or by one short ride. "
    "Keep some slack in the plan for delays and for things that you find on the way. "
)


def _questions() -> Iterator[HumanMessage]:
    yield HumanMessage(RULE)
    yield HumanMessage(f"My booking API key is {SECRET}.", id="secret")
    for city, topic in product(CITIES, TOPICS):
        yield HumanMessage(f"What should I know about {topic} in {city}?")
    yield HumanMessage(LAST_QUESTION)


def _answer(prompt: list[BaseMessage]) -> str:
    if prompt[-1].text == LAST_QUESTION:
        has_rule = any(RULE in message.text for message in prompt)
        return "Take the night train." if has_rule else "Take the morning flight."
    topic, found, city = prompt[-1].text.partition("about ")[2].rstrip("?").partition(" in ")
    return ADVICE.format(topic=topic, city=city) * 12 if found else "Got it."


def _chat(checkpointer: BaseCheckpointSaver[Any]) -> tuple[Any, list[BaseMessage]]:
    model = ScriptedModel(script=_answer)
    graph = build_agent(model, max_input_tokens=BUDGET, checkpointer=checkpointer)
    for question in _questions():
        messages = graph.invoke({"messages": [question]}, THREAD)["messages"]
    return graph, messages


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
                graph, messages = _chat(PurgingCheckpointer(saver) if purging else saver)
                results[name] = _remove_secret(graph, path)
    settings, outcome, tariff = Settings(BUDGET), Outcome(), Tariff()
    list(Replay([Recording(messages)]).play(settings, outcome))
    accounts.show(console, Trial(settings, outcome, tariff.bill(outcome.calls)), tariff)
    summaries = Usage.of({"messages": messages}).summaries
    console.print(f"\nTurn 1 set a rule: {RULE}\nAfter {summaries} summaries: {LAST_QUESTION}")
    console.print(f"  {messages[-1].text} (The script obeys only a rule that is in its prompt.)")
    console.print("\nTurn 2 held an API key. After a RemoveMessage for it:")
    for name, result in results.items():
        console.print(f"  {name + ':':21}{result}")
