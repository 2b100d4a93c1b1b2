"""Answers for the cache benchmark's scripted bank. Models wrote them all.

Each of an intent's five was written by another model instance, in another manner, from three sample
questions of the tuning half and with no sight of the other answers.
"""

import json
import random
import re
from pathlib import Path

ANSWERS = json.loads(Path(__file__).with_suffix(".json").read_bytes())
OPENINGS = ["", "Thanks for asking. ", "Sure. ", "Happy to help! ", "Good question. "]
CLOSINGS = ["", " Anything else?", " Hope that helps.", " Let me know if you need more."]
TEMPLATES = [
    "Here is what to do about {}.",
    "For {}, please follow the steps in our guide.",
    "Our help page on {} explains this.",
    "This is about {}: the app will take you through it.",
]
STYLES = {
    "free": "one of 5 answers that were written apart",
    "recombined": "parts of two of those, with 20 openings and closings, so that few repeat",
    "templated": "the intent's name in 4 sentences that all intents share",
}


def answer(intent: str, style: str, chance: random.Random) -> str:
    if style == "templated":
        return chance.choice(TEMPLATES).format(intent.replace("_", " ").rstrip("?").lower())
    if style == "free":
        return chance.choice(ANSWERS[intent])
    one, other = (re.split(r"(?<=[.!?]) ", text) for text in chance.sample(ANSWERS[intent], 2))
    return chance.choice(OPENINGS) + " ".join([one[0], *other[1:]]) + chance.choice(CLOSINGS)
