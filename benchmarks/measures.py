"""The measures of `lg-context replay`, applied to the prompts that real agents sent.

Tokens are counted here by plain o200k, so that no peer is held to our own allowances.
"""

import json
import re
from collections import Counter
from functools import lru_cache

import tiktoken

from lg_context.messages.calls import calls
from lg_context.replay.measures import IDENTIFIER, Head, Meter, Sources, is_blind, readable
from lg_context.window.prices import Prices
from tests.support import assert_valid

SCHEMA = re.compile(r'"name": ?"([\w-]+)", ?"description"')
WORD = re.compile(r"\w+")


@lru_cache(maxsize=50_000)
def tokens(text):
    return len(tiktoken.get_encoding("o200k_base").encode_ordinary(text))


def wire(message):
    """The message as a provider reads it."""
    made = "".join(c["name"] + json.dumps(c["args"], ensure_ascii=False) for c in calls(message))
    return f"{message.type}\n{message.text}{made}"


def in_view(prompt, offered):
    """The names of the tools whose schemas the model is shown, in its list or in a message."""
    shown = (name for message in prompt for name in SCHEMA.findall(message.text))
    return {*shown, *(schema["function"]["name"] for schema in offered)}


def bill(prompts, offered):
    """Input tokens of each call, and the whole bill, in tokens at the price of plain input."""
    meter = Meter(lambda message: tokens(wire(message)) + 2)
    heads = ("".join(map(json.dumps, tools)) for tools in offered)
    sent = [meter.send(Head(h, tokens(h) + 2), p) for h, p in zip(heads, prompts, strict=True)]
    return [each.input for each in sent], 1e6 * sum(map(Prices().of, sent))


def read_by(summarizer):
    return sum(tokens(message.text) for prompt in summarizer.prompts for message in prompt)


def blindness(stage, budget):
    """Steps that copy something, those whose prompt lacks it, and results first shown whole."""
    figures, sources, done = Counter(), Sources(), 0
    for prompt, reply, at in stage.calls:
        new, done = stage.run[done:at], at
        sources.add(new)
        if pieces := sources.copied_by(reply):
            figures.update(copying=1, blind=int(is_blind(prompt, pieces)))
        texts = list(map(readable, prompt))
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
    texts = list(map(readable, stage.run))
    for prompt, reply, at in stage.calls:
        shown = "\n".join(map(readable, prompt))
        earlier = "\n".join([stage.system or "", *texts[:at]])
        used = {
            found
            for call in calls(reply)
            for value in call["args"].values()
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
