"""Tokens and cost of one support agent, as each layer of `build_agent` is added.

    python -m benchmarks.layers

Nine conversations in ten are one Banking77 question, and the tenth is a recorded tau-bench
conversation with tools. The agent has tau-bench's policy, its tools and all of MetaTool's.
The model and the summarizer are scripted: this measures what is sent, not what a model makes of it.
"""

import argparse
import csv
import json
import random
import tempfile
import uuid
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from langchain.agents import create_agent
from langchain.agents.middleware import ToolSearchMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.messages.utils import convert_to_messages
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks import policies
from benchmarks.cache_answers import answer
from benchmarks.cache_vectors import KeptEmbeddings
from benchmarks.measures import bill, in_view, measure, read_by
from benchmarks.recordings import CREDITS, Replay
from benchmarks.tools import metatool
from benchmarks.window import SUMMARY
from lg_context import ResponseCache, build_agent
from lg_context.embeddings import DEFAULT_MODEL
from lg_context.scripted import ScriptedModel

BUDGET = 32_000
QUESTIONS_PER_RUN = 9
REPEATS = 0.2
OTHER_REPEATS = (0.0, 0.5, 0.8)
QUESTION, TOOL_RUN = "question", "tool run"

# The recordings hold no schemas, so a model wrote these descriptions.
AIRLINE = {
    "book_reservation": "Book a new flight reservation for a customer.",
    "calculate": "Work out an arithmetic expression, such as a total price or a refund.",
    "cancel_reservation": "Cancel a whole reservation.",
    "get_reservation_details": "Look up a reservation: its flights, cabin, passengers and bags.",
    "get_user_details": "Look up a customer by user id: membership, payments and reservations.",
    "list_all_airports": "List the airports that are served, with their cities.",
    "search_direct_flight": "Find direct flights between two airports on a date.",
    "search_onestop_flight": "Find flights with one stop between two airports on a date.",
    "send_certificate": "Send a customer a travel certificate as compensation.",
    "think": "Write down a thought before acting. It changes nothing.",
    "transfer_to_human_agents": "Hand the customer over to a human agent, with a summary.",
    "update_reservation_baggages": "Change the number of checked bags on a reservation.",
    "update_reservation_flights": "Change the flights or the cabin of a reservation.",
}

UNMANAGED, ALL, UNSELECTED = "Unmanaged", "+ semantic cache (all)", "All but tool selection"
PEER = "LangChain's ToolSearchMiddleware"
LAYERS = {
    UNMANAGED: None,
    "+ clearing": {"summarize": False, "recall": False, "select_tools": False},
    "+ summary and recall": {"select_tools": False},
    "+ tool selection": {},
    "+ exact cache": {"cache": "exact"},
    ALL: {"cache": "semantic"},
    UNSELECTED: {"cache": "semantic", "select_tools": False},
}


class Conversation(NamedTuple):
    kind: str
    label: str
    """The intent or the task. A cached reply from another label is a wrong hit."""
    messages: list


def tool_runs(data):
    """The system prompt, and the recorded conversations."""
    paths = sorted((data / "support").glob("*.json"))
    records = [record for path in paths for record in json.loads(path.read_bytes())]
    runs = [
        Conversation(TOOL_RUN, f"task_{each['task_id']}", convert_to_messages(each["traj"][1:]))
        for each in records
    ]
    return records[0]["traj"][0]["content"], runs


def questions(data, count, repeats):
    """Each repeats an earlier one word for word with chance `repeats`, or else is a new row."""
    with (data / "banking77" / "train.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    random.Random(0).shuffle(rows)
    chance, asked = random.Random(1), []
    for _ in range(count):
        asked.append(chance.choice(asked) if asked and chance.random() < repeats else rows.pop())
    return [
        Conversation(
            QUESTION,
            row["category"],
            [HumanMessage(row["text"]), AIMessage(answer(row["category"], "free", chance))],
        )
        for row in asked
    ]


def repeated(asked):
    """The shares of questions that repeat earlier words, and an earlier intent in other words."""
    texts, intents = {each.messages[0].text for each in asked}, {each.label for each in asked}
    return 1 - len(texts) / len(asked), (len(texts) - len(intents)) / len(asked)


class Desk(Replay):
    """One model and one set of tools, which replay one conversation after another."""

    def __init__(self, system, runs, catalogue):
        super().__init__([message for run in runs for message in run.messages], BUDGET)
        self.system = system
        for tool in self.tools:
            tool.description = AIRLINE.get(tool.name, tool.description)
        self.tools += catalogue
        self.summarizer = ScriptedModel(script=lambda _: SUMMARY, record=True)
        self._last_call, self._search = ([], []), "find_tools"

    def agent(self, embeddings, layer):
        if layer is None:
            return policies.unmanaged(self, BUDGET, None)
        if layer == PEER:
            search = ToolSearchMiddleware(searchable_tools=self.tools, loading="dispatch")
            self._search = search.search_tool_name
            given = {"system_prompt": self.system, "checkpointer": InMemorySaver()}
            return create_agent(self.model, self.tools, middleware=[search], **given)
        options = dict(layer)
        for node in ("recall", "select_tools"):  # On a busy machine, keywords alone would decide.
            if options.get(node) is not False:
                options[node] = {"timeout": 600, **options.get(node, {})}
        if kind := options.get("cache"):
            semantic = embeddings if kind == "semantic" else None
            options["cache"] = ResponseCache(":memory:", semantic, shared=True)
        parts = self.model, self.tools, self.system, BUDGET, self.summarizer, embeddings
        return build_agent(*parts, checkpointer=InMemorySaver(), **options)

    def _answer(self, prompt):
        """A model cannot call a tool that it was not shown: it first pays for a search."""
        needed = self.run[self._next].tool_calls if self._waiting("ai") else []
        offered = in_view(prompt, self.model.offered[-1])
        missing = [call["name"] for call in needed if call["name"] not in offered]
        if missing and self._searched != self._next:
            self._searched = self._next
            self.figures["missed"] += 1
            query = {"query": missing[0].replace("_", " ")}
            return AIMessage(
                "", tool_calls=[{"name": self._search, "args": query, "id": uuid.uuid4().hex}]
            )
        self.figures.update({"tool calls": len(needed), "not found": len(missing)})
        return super()._answer(prompt).model_copy(update={"name": self.label})

    def serve(self, agent, conversation):
        """Play one conversation in a new thread, and return its figures."""
        _, self.label, self.run = conversation
        self._next, self._searched, self.calls, self.figures = 0, None, [], Counter()
        for recorded in (self.model.prompts, self.model.offered, self.summarizer.prompts):
            recorded.clear()
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "max_concurrency": 1}
        while self._waiting("human"):
            turn = {"messages": [HumanMessage(self._take().content)]}
            reply = agent.invoke(turn, config, durability="exit")["messages"][-1]
            self.figures["turns"] += 1
            if "cached" in reply.response_metadata.get("lg_context", ()):
                self._hit(reply)
        agent.checkpointer.delete_thread(config["configurable"]["thread_id"])
        self.figures.update(measure(self, self.summarizer, BUDGET))
        self.figures["cold"], self.figures["billed"] = self.figures["billed"], self._warm_bill()
        return self.figures

    def _hit(self, reply):
        """Skip the recorded turn. If that needed a tool, no stored reply can be right."""
        needed_tools = False
        while self._waiting("ai") or self._waiting("tool"):
            needed_tools |= self._take().type == "tool"
        self.figures.update(hits=1, wrong=int(needed_tools or reply.name != self.label))

    def _warm_bill(self):
        """The provider still has the prefix of the previous conversation's last call."""
        before, offered_before = self._last_call
        prompts, offered = [*before, *self.model.prompts], [*offered_before, *self.model.offered]
        self._last_call = prompts[-1:], offered[-1:]
        return (
            bill(prompts, offered)[1]
            - bill(before, offered_before)[1]
            + 0.2 * read_by(self.summarizer)
        )


def play(desk, embeddings, layer, conversations):
    """The figures of each kind of conversation."""
    agent, figures = desk.agent(embeddings, layer), defaultdict(Counter)
    for conversation in conversations:
        figures[conversation.kind].update(desk.serve(agent, conversation))
    return figures


def whole(figures):
    return sum(figures.values(), Counter())


def change(figures, baseline, name):
    return f"{figures[name] / baseline[name] - 1:+.1%}"


def heading(*columns):
    print("\n|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def by_layer(run, conversations):
    heading(
        *("Layer", "Calls", "Input tokens", "Change", "Billed", "Change", "Change if cold"),
        *("Tools missed", "Not found by search", "Identifiers lost", "Over budget", "Invalid"),
    )
    results = {}
    for label, layer in LAYERS.items():
        results[label] = run(layer, conversations)
        ours, theirs = whole(results[label]), whole(results[UNMANAGED])
        row(
            *(label, f"{ours['calls']:,}"),
            *(f"{ours['tokens'] / 1e6:.2f}M", change(ours, theirs, "tokens")),
            *(f"{ours['billed'] / 1e6:.2f}M", change(ours, theirs, "billed")),
            change(ours, theirs, "cold"),
            *(f"{ours['missed']} of {ours['tool calls']}", str(ours["not found"])),
            *(f"{ours['lost']} of {ours['identifiers']}", str(ours["over"]), str(ours["invalid"])),
        )
    return results


def by_kind(results):
    heading("Layer", "Conversations", "Input tokens", "Billed", "Turns cached", "Wrong hits")
    for label in (label for label, layer in LAYERS.items() if layer and "cache" in layer):
        for kind in (QUESTION, TOOL_RUN):
            ours, theirs = results[label][kind], results[UNMANAGED][kind]
            changes = (change(ours, theirs, name) for name in ("tokens", "billed"))
            row(label, kind, *changes, f"{ours['hits']} of {ours['turns']}", str(ours["wrong"]))


def by_repeats(run, results, asked):
    """Only the questions differ, so the tool runs' figures are those of the main workload."""
    heading(
        *("Exact repeats", "Paraphrases", "Layer", "Input tokens", "Billed"),
        *("Questions cached", "Wrong hits"),
    )
    for share, each in sorted(asked.items()):
        figures = {
            label: results[label] | ({} if share == REPEATS else run(LAYERS[label], each))
            for label in (UNMANAGED, ALL, UNSELECTED)
        }
        for label in (ALL, UNSELECTED):
            ours, theirs = whole(figures[label]), whole(figures[UNMANAGED])
            hits, wrong = (figures[label][QUESTION][name] for name in ("hits", "wrong"))
            row(
                *(f"{part:.0%}" for part in repeated(each)),
                label,
                *(change(ours, theirs, name) for name in ("tokens", "billed")),
                *(f"{hits / len(each):.0%}", f"{wrong} of {hits}"),
            )


def by_selection(system, recorded, runs, catalogue, embeddings):
    """The tool runs alone. A new agent for each run has no history to learn from."""
    heading("Tools", "Billed, warm", "Billed, cold", "Called tools out of view", "Lists of tools")
    baseline = None
    for label, layer, meaning, is_new in (
        ("All, unmanaged", None, None, False),
        (PEER, PEER, None, False),
        ("Ours, keywords", {}, None, False),
        ("Ours, with embeddings", {}, embeddings, False),
        ("Ours, keywords, a new agent for each run", {}, None, True),
    ):
        desk, agent, total, lists = Desk(system, recorded, catalogue), None, Counter(), set()
        for conversation in runs:
            agent = desk.agent(meaning, layer) if is_new or not agent else agent
            total.update(desk.serve(agent, conversation))
            lists.update(map(json.dumps, desk.model.offered))
        baseline = baseline or total
        bills = (f"{total[name] / baseline[name]:.2f}×" for name in ("billed", "cold"))
        row(label, *bills, f"{total['missed']} of {total['tool calls']}", str(len(lists)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--model", default=DEFAULT_MODEL, help="the embedding model")
    parser.add_argument("--runs", type=int, help="only so many tool runs, and their questions")
    parser.add_argument(
        "--vectors", type=Path, default=Path(tempfile.gettempdir(), "lg-context-layers")
    )
    parser.add_argument("--only", choices=["tools", "layers"])
    arguments = parser.parse_args()
    system, recorded = tool_runs(arguments.data)
    runs, (catalogue, _) = recorded[: arguments.runs], metatool(arguments.data)
    count = QUESTIONS_PER_RUN * len(runs)
    asked = {share: questions(arguments.data, count, share) for share in (REPEATS, *OTHER_REPEATS)}
    conversations = [*runs, *asked[REPEATS]]
    random.Random(2).shuffle(conversations)
    embeddings = KeptEmbeddings(arguments.model, arguments.vectors)
    embeddings.matrix([m.text for each in asked.values() for chat in each for m in chat.messages])

    def run(layer, played):
        return play(Desk(system, recorded, catalogue), embeddings, layer, played)

    exact, reworded = repeated(asked[REPEATS])
    print(
        f"{len(runs)} {CREDITS['support']} and {count:,} Banking77 questions (PolyAI, CC BY 4.0), "
        f"of which {exact:.0%} repeat an earlier one and {reworded:.0%} reword one. "
        f"{len(catalogue)} more tools from MetaTool (Huang et al., MIT). A budget of {BUDGET:,} "
        f"tokens, and {arguments.model}. The provider's cache lasts from one conversation to the "
        "next; if cold, it does not."
    )
    if arguments.only != "layers":
        by_selection(system, recorded, runs, catalogue, embeddings)
    if arguments.only != "tools":
        by_kind(results := by_layer(run, conversations))
    if not arguments.only:
        by_repeats(run, results, asked)


if __name__ == "__main__":
    main()
