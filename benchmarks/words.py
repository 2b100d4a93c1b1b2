"""Whether the user's task, rules and preferences are still in the prompt after compaction.

    python -m benchmarks.words [beam | continue]

The model and the summarizer are scripted, and the summarizer keeps nothing.
"""

import argparse
import json
import re
import statistics
import warnings
from pathlib import Path

from langchain_core.messages import AIMessage, HumanMessage

from benchmarks import policies, recordings
from benchmarks.recall import played
from benchmarks.window import SUMMARY, TUNED
from lg_context.scripted import ScriptedModel

BUDGETS = (32_000, 128_000)
CONTESTANTS = {
    name: policy
    for name, policy in policies.POLICIES.items()
    if name in (TUNED, "langmem", "deepagents") or name.startswith("lg-context")
}
RULES = [
    "Leave the archive folder as it is.",
    "Schreib alle Beträge mit zwei Nachkommastellen.",
    "金额一律用人民币表示。",
    "Перед удалением файла спрашивай меня.",
    "報告は三行以内にまとめてください。",
]


def beam(folder):
    """Each chat with ten preferences planted, their questions, and its own with their evidence."""
    topics = [json.loads(path.read_bytes()) for path in sorted(folder.glob("prefeval/*.json"))]
    for number, path in enumerate(sorted(folder.glob("beam/*"), key=lambda path: int(path.name))):
        batches = json.loads((path / "chat.json").read_bytes())
        raw = [message for batch in batches for turn in batch["turns"] for message in turn]
        texts = {m["id"]: re.sub(r"\s*->->.*$", "", m["content"]) for m in raw}
        chat = [(HumanMessage if m["role"] == "user" else AIMessage)(texts[m["id"]]) for m in raw]
        planted = [topic[number] for topic in topics]
        for at, each in reversed(list(enumerate(planted))):
            place = 2 * (at * len(raw) // (4 * len(planted))) + 2
            chat[place:place] = [
                HumanMessage(each["preference"]),
                AIMessage("I will bear that in mind."),
            ]
        users = {m["id"] for m in raw if m["role"] == "user"}
        asked = json.loads((path / "probing_questions.json").read_bytes())
        questions = [
            (each["question"], [texts[id_] for id_ in ids])
            for kind in asked.keys() - {"summarization", "event_ordering"}
            for each in asked[kind]
            if (ids := users & set(map(int, re.findall(r"\d+", str(each.get("source_chat_ids"))))))
        ]
        yield chat, planted, questions


def half_of(text, shown):
    """Whether half of the text's runs of five words are in the prompt."""
    words = text.split()
    runs = [" ".join(words[at : at + 5]) for at in range(max(1, len(words) - 4))]
    return 2 * sum(run in shown for run in runs) >= len(runs)


def on_beam(policy, chats, budget):
    """For each chat: its bill, and the shares of preferences and of evidence in the prompt."""
    for chat, planted, questions in chats:
        ask, billed = played(policy, chat, budget)

        def shown(question, ask=ask):
            return " ".join(word for message in ask(question) for word in message.text.split())

        kept = [" ".join(each["preference"].split()) in shown(each["question"]) for each in planted]
        prompts = ((shown(question), evidence) for question, evidence in questions)
        found = [statistics.mean(half_of(text, p) for text in evidence) for p, evidence in prompts]
        yield billed, statistics.mean(kept), statistics.mean(found)


def beam_table(folder):
    chats = list(beam(folder))[1::2]  # The other half was tuned on.
    print("| Budget | Policy | Billed to tuned | Preferences | Evidence |")
    for budget in BUDGETS:
        peer = None
        for name, policy in CONTESTANTS.items():
            rows = list(on_beam(policy, chats, budget))
            peer = peer or rows
            bills = (ours[0] / theirs[0] for ours, theirs in zip(rows, peer, strict=True))
            shares = (statistics.mean(row[at] for row in rows) for at in (1, 2))
            cells = " | ".join(f"{figure:.2f}" for figure in (statistics.median(bills), *shares))
            print(f"| {budget:,} | {name} | {cells} |", flush=True)


def continued(run):
    """The task, a rule after each of its first steps, and "continue" midway and at the end."""
    starts = [at for at, message in enumerate(run) if message.type == "ai"]
    said = dict(zip(starts[1:], RULES, strict=False)) | {starts[len(starts) // 2 + 3]: "continue"}
    said[starts[-1]] = "continue"
    out = []
    for at, message in enumerate(run):
        out += [AIMessage("Shall I go on?"), HumanMessage(said[at])] if at in said else []
        out.append(message)
    return out


def continue_table(folder):
    runs = [*recordings.toolathlon(folder), *recordings.coding(folder)][1::2]
    print(f"| Policy | Runs that compacted, of {len(runs)} | Task kept | Rules kept |")
    for name, policy in CONTESTANTS.items():
        compacted = tasks = rules = 0
        for run in runs:
            stage = recordings.Replay(continued(run), BUDGETS[0])
            stage.play(policy(stage, BUDGETS[0], ScriptedModel(script=lambda _: SUMMARY)))
            prompt = stage.model.prompts[-1]
            if sum(m.type == "tool" for m in prompt) < sum(m.type == "tool" for m in run[:-2]):
                shown = "\n".join(message.text for message in prompt)
                compacted, tasks = compacted + 1, tasks + (stage.run[0].text in shown)
                rules += sum(rule in shown for rule in RULES)
        print(
            f"| {name} | {compacted} | {tasks} | {rules} of {len(RULES) * compacted} |", flush=True
        )


def main():
    tables = {"beam": beam_table, "continue": continue_table}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", nargs="?", choices=tables)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in [arguments.table] if arguments.table else tables:
        tables[name](arguments.data)


if __name__ == "__main__":
    main()
