"""What a run's prompts cost and keep, measured without the product's own counter or ledger."""

import json
import re
from collections import Counter
from functools import lru_cache

import tiktoken

from lg_context.values import strings
from tests.support import assert_valid

IDENTIFIER = re.compile(
    r"(?:[\w.-]+/)+[\w.-]*\w"  # Paths
    r"|[A-Za-z_]\w+(?:\.[A-Za-z_]\w+)+"  # Dotted names
    r"|\b\w*[A-Za-z\d]_\w+"  # snake_case
    r"|\b[A-Za-z]*[a-z][A-Z]\w+"  # camelCase
    r"|\b(?=[A-Z]*\d)(?=\d*[A-Z])[A-Z\d]{5,}\b",  # Codes
    re.A,
)
SCHEMA = re.compile(r'"name": ?"([\w-]+)", ?"description"')
WORD = re.compile(r"\w+")


@lru_cache(maxsize=50_000)
def tokens(text):
    return len(tiktoken.get_encoding("o200k_base").encode_ordinary(text))


def _arguments(message):
    return [call["args"] for call in getattr(message, "tool_calls", ())]


def wire(message):
    """The message as a provider reads it."""
    calls = getattr(message, "tool_calls", ())
    made = "".join(c["name"] + json.dumps(c["args"], ensure_ascii=False) for c in calls)
    return f"{message.type}\n{message.text}{made}"


def _readable(message):
    return "\n".join([message.text, *strings(_arguments(message), keys=False)])


@lru_cache(maxsize=20_000)
def squashed(text):
    """The text without spacing, quotes and escapes, so that a copy matches in any format."""
    return re.sub(r"\\+[nrt]|[\s\"'\\]+", "", text)


def copied(reply, sources):
    """The lines and identifiers of a reply's arguments that these squashed texts hold."""
    texts = strings(_arguments(reply), keys=False)
    pieces = {piece for text in texts for piece in (*text.splitlines(), *IDENTIFIER.findall(text))}
    long = {piece for piece in map(squashed, pieces) if len(piece) >= 8}
    return {piece for piece in long if any(piece in source for source in sources)}


def in_view(prompt, offered):
    """The names of the tools whose schemas the model is shown, in its list or in a message."""
    shown = (name for message in prompt for name in SCHEMA.findall(message.text))
    return {*shown, *(schema["function"]["name"] for schema in offered)}


def bill(prompts, offered):
    """Input tokens of each call, and the whole bill at list price with caching."""
    sizes, billed, previous = [], 0.0, []
    for prompt, tools in zip(prompts, offered, strict=True):
        items = ["".join(map(json.dumps, tools)), *map(wire, prompt)]
        counts = [tokens(item) + 2 for item in items]
        pairs = zip(items, previous, strict=False)
        same = next((i for i, (a, b) in enumerate(pairs) if a != b), min(len(items), len(previous)))
        cached = sum(counts[:same]) if sum(counts[:same]) >= 1024 else 0
        billed += 0.1 * cached + 1.25 * (sum(counts) - cached)
        sizes.append(sum(counts))
        previous = items
    return sizes, billed


def read_by(summarizer):
    return sum(tokens(message.text) for prompt in summarizer.prompts for message in prompt)


def blindness(stage, budget):
    """Steps that copy something, those whose prompt lacks it, and results first shown whole."""
    figures, sources, done = Counter(), [], 0
    for prompt, reply, at in stage.calls:
        new, done = stage.run[done:at], at
        sources += (squashed(m.text) for m in new if m.type in ("human", "tool"))
        texts = list(map(_readable, prompt))
        if pieces := copied(reply, sources):
            shown = list(map(squashed, texts))
            figures["copying"] += 1
            figures["blind"] += any(all(piece not in text for text in shown) for piece in pieces)
        for result in (m.text for m in new if m.type == "tool"):
            if result and tokens(result) <= min(8000, budget / 4):
                figures["fitting"] += 1
                figures["whole"] += result in texts or _share_shown(result, texts) >= 0.95
    return figures


def _share_shown(text, texts):
    wanted = set(WORD.findall(text))
    return len(wanted.intersection(WORD.findall("\n".join(texts)))) / max(1, len(wanted))


def measure(stage, summarizer, budget):
    sizes, billed = bill(stage.model.prompts, stage.model.offered)
    figures = Counter(
        calls=len(sizes), tokens=sum(sizes), billed=billed + 0.2 * read_by(summarizer)
    )
    figures["full price"] = billed + read_by(summarizer)
    figures.update(blindness(stage, budget))
    figures["over"] = sum(size > budget for size in sizes)
    figures["summaries"] = len(summarizer.prompts)
    texts = list(map(_readable, stage.run))
    for prompt, reply, at in stage.calls:
        shown = "\n".join(map(_readable, prompt))
        earlier = "\n".join([stage.system or "", *texts[:at]])
        used = {
            found
            for arguments in _arguments(reply)
            for value in arguments.values()
            for found in IDENTIFIER.findall(str(value))
            if found in earlier
        }
        figures["identifiers"] += len(used)
        figures["lost"] += sum(found not in shown for found in used)
        request = next(m.text for m in reversed(stage.run[:at]) if m.type == "human")
        figures["no request"] += not any(m.type == "human" and m.text == request for m in prompt)
        try:
            assert_valid(prompt)
        except AssertionError:
            figures["invalid"] += 1
    return figures
