"""What `redact=` catches, what else it matches, and what it adds to a turn.

python -m benchmarks.redaction DATA_FOLDER [--show]
python -m benchmarks.redaction  # The time.
"""

import argparse
import json
import sqlite3
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import mean

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from stdnum import iban, luhn

from benchmarks import recordings
from lg_context import ContextMiddleware, PurgingCheckpointer, build_agent
from lg_context.messages.content import plain
from lg_context.messages.detectors import KINDS
from lg_context.messages.matching import Matcher
from lg_context.scripted import ScriptedModel
from tests.support import THREAD, chat, words

LABELS = {"CREDIT_CARD": "card", "EMAIL_ADDRESS": "email", "IBAN_CODE": "iban"}
IS_VALID = {"card": luhn.is_valid, "email": bool, "iban": iban.is_valid}
MATCHERS = {kind: Matcher([detector]) for kind, detector in KINDS.items()}


def caught(folder):
    """On Presidio's synthetic texts (microsoft/presidio-research, MIT), by their own labels."""
    texts = json.loads((folder / "presidio" / "synth_dataset_v2.json").read_bytes())
    counts = Counter()
    for text in texts:
        for kind, matcher in MATCHERS.items():
            found = set(matcher.find(text["full_text"]).spans)
            labelled = [s for s in text["spans"] if LABELS.get(s["entity_type"]) == kind]
            places = {(s["start_position"], s["end_position"]): s["entity_value"] for s in labelled}
            valid = {place for place, value in places.items() if IS_VALID[kind](value)}
            counts.update({(kind, "valid"): len(valid), (kind, "caught"): len(valid & found)})
            counts[kind, "unlabelled"] += len(found - places.keys())
    for kind in KINDS:
        print(kind, {what: counts[kind, what] for what in ("valid", "caught", "unlabelled")})


def matched(folder, show):
    """Recorded runs have no labels, so with `show` each distinct match is printed to be judged."""
    for name in ("toolathlon", "support"):
        texts = [plain(message) for run in getattr(recordings, name)(folder) for message in run]
        print(f"{name}: {len(texts):,} messages, {sum(map(len, texts)) / 1e6:.1f} M characters")
        for kind, matcher in MATCHERS.items():
            start = time.perf_counter()
            found = [(text, span) for text in texts for span in matcher.find(text).spans]
            seconds = time.perf_counter() - start
            distinct = {text[a:b]: text[max(0, a - 30) : b + 10] for text, (a, b) in found}
            print(f"  {kind}: {len(found)} matches, {len(distinct)} distinct, {seconds:.2f} s")
            for around in distinct.values() if show else ():
                print(f"    {kind} {around!r}")


def overhead(turns=150):
    """Mean turns on SQLite, taken in alternation, with new text in each request and reply."""

    def account() -> str:
        """Read the account."""
        return words(1500)

    def script(prompt):
        if not prompt[-1].text.startswith("Look"):
            return words(120)
        return AIMessage("", tool_calls=[{"name": "account", "args": {}, "id": words(9)}])

    def make(way, stored, sent):
        conn = sqlite3.connect(tempfile.mktemp(dir=folder), check_same_thread=False)
        saver = PurgingCheckpointer(SqliteSaver(conn), redact=stored)
        model = ScriptedModel(script=script)
        if way == "build_agent":
            return build_agent(model, [account], None, 32_000, checkpointer=saver, redact=sent)
        ours = ContextMiddleware(32_000, redact=sent)
        return create_agent(model, [account], middleware=[ours], checkpointer=saver)

    every = list(KINDS)
    setups = {
        "none": (None, None),
        "checkpointer": (every, None),
        "agent": (None, every),
        "both": (every, every),
    }
    with tempfile.TemporaryDirectory() as folder:
        for way in ("build_agent", "middleware"):
            for size, request in ((10, "Say"), (2000, "Say"), (10, "Look")):
                graphs = {name: make(way, *setup) for name, setup in setups.items()}
                times, history = {name: [] for name in graphs}, chat(size)
                for turn in range(turns + 1):
                    for name in [*graphs][turn % 4 :] + [*graphs][: turn % 4]:
                        said = [*(() if turn else history), ("user", f"{request} {words(40)}")]
                        start = time.perf_counter()
                        graphs[name].invoke({"messages": said}, THREAD)
                        times[name].append(time.perf_counter() - start)
                base, *rest = (mean(each[1:]) for each in times.values())
                shares = [
                    f"{n} {t / base - 1:+.0%}" for n, t in zip([*graphs][1:], rest, strict=True)
                ]
                kind = "with a tool's result" if request == "Look" else "a chat"
                print(f"{way}, from {2 * size:,} messages, {kind}: {1e3 * base:.1f} ms;", *shares)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--show", action="store_true")
    given = parser.parse_args()
    if given.folder:
        caught(given.folder)
        matched(given.folder, given.show)
    else:
        overhead()
