"""Stand-ins for a model, so that the graphs run with no key. Each knows only its prompt."""

import re
from itertools import takewhile
from uuid import uuid4

from langchain_core.messages import AIMessage

SERVICES = ["gateway", "accounts", "search", "orders", "payments"]
FILLER = {"the", "what", "which", "who", "how", "are", "and", "you", "can", "does", "for", "was"}
TRANSPORT = ["flight", "train", "bus"]
# A day's plan is as long as a real model's, so that a few of them fill the chat's budget.
DAY = " ".join(
    f"At {hour} o'clock, walk on to the next square, look around, and rest in the shade a while."
    for hour in range(8, 20)
)


def chat(prompt):
    """Plans days and journeys. Other questions get the prompt's most similar statement."""
    *earlier, said = "\n".join(m.text for m in prompt if m.type != "ai").splitlines() or [""]
    if re.search(r"\bhow\b.* get to\b", said, re.IGNORECASE):
        return journey(earlier)
    if said.lower().startswith("plan"):
        return f"(Scripted) {DAY}"
    if not said.endswith(("?", "？")):
        return f"(Scripted) Noted. My prompt held {len(prompt)} messages."
    statements = [line for line in earlier if not line.endswith(("?", "？"))]
    found = closest(said, statements[::-1])
    return f"(Scripted) My prompt says: {found}" if found else "(Scripted) My prompt does not say."


def journey(lines):
    """Suggests the fastest transport that no line of the prompt forbids."""
    rules = " ".join(re.findall(r"never suggest [^.\n]*", "\n".join(lines).lower()))
    allowed = [way for way in TRANSPORT if way not in rules]
    return f"(Scripted) Take a {allowed[0]}." if allowed else "(Scripted) Walk."


def investigate(prompt):
    """Reads one service's log after another, until one shows an error."""
    turn = takewhile(lambda message: message.type != "human", reversed(prompt))
    logs = [message.text for message in turn if message.type == "tool"]
    if logs and (error := re.search(".* ERROR .*", logs[0])):
        return f"(Scripted) I found this: {error[0]}"
    calls = [each for message in prompt for each in getattr(message, "tool_calls", [])]
    last = calls[-1]["args"].get("service") if logs else None
    waiting = SERVICES[SERVICES.index(last) + 1 :] if last else SERVICES
    return call("read_log", service=waiting[0]) if waiting else "(Scripted) I saw no error."


def support(prompt):
    """Looks up an order number, or else quotes the system prompt."""
    last = prompt[-1]
    if last.type == "tool":
        return f"(Scripted) {last.text}"
    if number := re.search(r"order #?(\d+)", last.text, re.IGNORECASE):
        return call("order_status", number=number[1])
    found = closest(last.text, prompt[0].text.splitlines()[1:])
    return f"(Scripted) {found or 'Ask me about returns, shipping, refunds, or order 1041.'}"


def closest(question, lines):
    asked = keywords(question)
    matching = [line for line in lines if asked & keywords(line)]
    return max(matching, key=lambda line: len(asked & keywords(line)), default=None)


def keywords(text):
    return {word[:5] for word in re.findall(r"\w{3,}", text.lower()) if word not in FILLER}


def call(name, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": uuid4().hex}])
