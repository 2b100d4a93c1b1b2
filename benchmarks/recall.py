"""How much of a question's evidence is in the prompt when it is asked after a long chat.

    python -m benchmarks.recall

Each chat is played turn by turn through each agent, and each question is asked on a fork of its
end. The model and the peers' summarizer are scripted: this measures what is sent.
"""

import argparse
import csv
import json
import re
import tempfile
import warnings
from copy import copy, deepcopy
from functools import partial
from pathlib import Path
from statistics import mean
from types import SimpleNamespace

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks import policies, recordings
from benchmarks.cache_vectors import KeptEmbeddings
from benchmarks.measures import bill, read_by, tokens, wire
from benchmarks.window import SUMMARY
from lg_context.embeddings import DEFAULT_MODEL
from lg_context.scripted import ScriptedModel
from lg_context.window.quotes import HEADING

BUDGET = 4000
PEERS = ["LangChain as documented", "LangChain tuned", "langmem", "deepagents"]
RECOMMENDED = re.compile(r"推荐您?[去到住]?([^，。、,]{3,20}?)(?:游玩|用餐|住宿|就餐)?[。，]")


def locomo(folder):
    """Chats, each with its questions and the texts of the turns that answer them."""
    for sample in json.loads((folder / "locomo" / "locomo10.json").read_bytes()):
        chat, turns = sample["conversation"], {}
        for turn in (t for key in chat if re.fullmatch(r"session_\d+", key) for t in chat[key]):
            photo = f" [shares {turn['blip_caption']}]" if "blip_caption" in turn else ""
            kind = HumanMessage if turn["speaker"] == chat["speaker_a"] else AIMessage
            turns[turn["dia_id"]] = kind(f"{turn['speaker']}: {turn['text']}{photo}")
        questions = []
        for asked in (asked for asked in sample["qa"] if asked["category"] != 5):
            ids = set(re.findall(r"D\d+:\d+", " ".join(asked["evidence"]))) & set(turns)
            if ids:
                questions.append((asked["question"], [turns[id_].text for id_ in ids]))
        yield list(turns.values()), questions


def crosswoz(folder):
    """A rule makes the questions: each asks again for a recommended place's phone or address.

    The evidence is the reply that gave it, which does not name the place.
    """
    for chat in recordings.crosswoz(folder, joined=40):
        questions = []
        for offer, asked, answer in zip(chat[1::2], chat[2::2], chat[3::2], strict=False):
            place, wanted = RECOMMENDED.search(offer.text), re.search("电话|地址", asked.text)
            if place and wanted and place[1] not in answer.text:
                questions.append((f"你之前说的{place[1]}，{wanted[0]}是什么来着？", [answer.text]))
        yield chat, questions


def unrelated(folder):
    with (sorted((folder / "banking77").glob("*.csv"))[0]).open(newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    return texts[:: len(texts) // 20][:20]


class Unserialized:
    """Serializing the whole chat for each question would take most of the run."""

    def dumps_typed(self, value):
        return "object", self.loads_typed(("object", value))

    def loads_typed(self, data):
        # LangGraph changes a checkpoint's dicts in place, which would join the forks.
        return deepcopy(data[1]) if isinstance(data[1], dict) else copy(data[1])


def played(policy, chat, budget=BUDGET):
    """A function that gives the prompt for a question asked after the chat, and the chat's bill."""
    said = SimpleNamespace(reply="", prompt=[], last=None)

    def script(prompt):
        said.prompt = prompt
        return said.reply

    model = ScriptedModel(script=script, profile={"max_input_tokens": budget}, record=True)
    summarizer = ScriptedModel(script=lambda _: SUMMARY, record=True)
    stage = SimpleNamespace(model=model, tools=[], system=None)
    agent = policy(stage, budget, summarizer)
    agent.checkpointer = InMemorySaver(serde=Unserialized())
    config, waiting = {"configurable": {"thread_id": "chat"}}, []
    for message in chat:
        if message.type == "ai" and waiting and waiting[-1].type == "human":
            said.reply = message.text
            agent.invoke({"messages": waiting}, config, durability="exit")
            waiting = []
        else:
            waiting.append(message.model_copy())
    end, model.record = agent.get_state(config).config, False
    billed = bill(model.prompts, model.offered)[1] + 0.2 * read_by(summarizer)

    def ask(question, stage=stage):  # The stage owns deepagents' folder.
        agent.invoke({"messages": [*waiting, HumanMessage(question)]}, end, durability="exit")
        assert not any(m.text == said.last != question for m in said.prompt), "forks stay apart"
        said.last = question
        return said.prompt

    return ask, billed


def row(policy, chats, others):
    shares, sizes, idle = [], [], []
    for chat, questions in chats:
        ask, _ = played(policy, chat)
        shares.append([])
        for question, evidence in questions:
            prompt = ask(question)
            shown = "\n".join(message.text for message in prompt)
            shares[-1].append(mean(text in shown for text in evidence))
            sizes.append(sum(tokens(wire(message)) + 2 for message in prompt))
        idle += (sum(tokens(m.text) for m in ask(other) if HEADING in m.text) for other in others)
    parts = (shares, shares[::2], shares[1::2])
    figures = [f"{mean(share for chat in part for share in chat):.3f}" for part in parts]
    quoted = f"{mean(map(bool, idle)):.0%}, {mean(idle):.0f}" if idle else "n/a"
    return [*figures, f"{mean(sizes):,.0f}", str(sum(size > BUDGET for size in sizes)), quoted]


def ours(stage, budget, summarizer, **options):
    return policies.ours(stage, budget, None, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--scratch", type=Path, default=Path(tempfile.gettempdir(), "lg-context"))
    parser.add_argument("--only", default="", help="a pattern that picks rows by name")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    embeddings = KeptEmbeddings(arguments.model, arguments.scratch)
    contestants = {
        "lg-context, with embeddings": partial(ours, embeddings=embeddings),
        "lg-context, keywords": ours,
        "Trimming": partial(ours, summarize=False, recall=False, trim={"keep": ("fraction", 1.0)}),
        **{name: policies.POLICIES[name] for name in PEERS},
    }
    tables = [
        ("LoCoMo (Snap Research, CC BY-NC 4.0)", locomo, unrelated(arguments.data)),
        ("CrossWOZ (Tsinghua CoAI, Apache-2.0)", crosswoz, []),
    ]
    for credit, read, others in tables:
        chats = list(read(arguments.data))
        asked = [question for _, questions in chats for question, _ in questions]
        print(f"\n{credit}: {len(asked)} questions on {len(chats)} chats, {BUDGET:,} tokens\n")
        print(
            "| Policy | Evidence in the prompt | Odd chats | Even chats | Mean prompt "
            "| Over budget | Unrelated questions with quotes, mean tokens |\n" + "|---" * 7 + "|"
        )
        for name, policy in contestants.items():
            if not re.search(arguments.only, name):
                continue
            if "embeddings" in name:  # In batches, and with the model loaded before a turn waits.
                embeddings.source.embed_query("")
                embeddings.matrix([*asked, *others, *(m.text for chat, _ in chats for m in chat)])
            print("|", " | ".join([name, *row(policy, chats, others)]), "|", flush=True)


if __name__ == "__main__":
    main()
