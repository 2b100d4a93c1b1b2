"""What a stock saver's history should look like, once what was erased is taken out of it."""

import dataclasses
from collections import defaultdict

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Send
from pydantic import BaseModel


def fields_of(value):
    if isinstance(value, Send):
        return {"node": value.node, "arg": value.arg}
    if isinstance(value, _DeltaSnapshot):
        return {"snapshot": value.value}
    if isinstance(value, BaseModel):
        return vars(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def as_message(value):
    if isinstance(value, BaseMessage):
        return value.model_dump()
    return value if isinstance(value, dict) and "additional_kwargs" in value else None


def is_stand_in(value):
    id_ = value.get("id") if isinstance(value, dict) else getattr(value, "id", None)
    return str(id_).startswith("erased:")


@dataclasses.dataclass
class Erased:
    calls: dict
    """The id of the message that made each call, by the call's `ref` argument."""
    gone: dict = dataclasses.field(default_factory=dict)
    """For each erased id, the summary that replaced it, if any."""
    redacted: set = dataclasses.field(default_factory=set)
    unsealed: set = dataclasses.field(default_factory=set)

    def standing_for(self, id_):
        summary = self.gone.get(id_)
        return self.standing_for(summary.id) if summary and summary.id in self.gone else summary

    def chat(self, messages, *, is_update):
        """A stock list, without erased messages and with their replacements."""
        ids = [(as_message(each) or {}).get("id") for each in messages]
        real = [str(id_).removeprefix("erased:") for id_ in ids]
        last = {s.id: (at, s) for at, id_ in enumerate(real) if (s := self.standing_for(id_))}
        before = defaultdict(list)
        for id_, (at, summary) in last.items():
            before[at] += [] if is_update or id_ in ids else [summary]
        kept = ([] if id_ in self.gone else [each] for id_, each in zip(ids, messages, strict=True))
        return [message for at, own in enumerate(kept) for message in (*before[at], *own)]

    def view(self, value, *, stock, is_update=False):
        """A value as plain data. Only the stock saver's has anything erased from it here."""

        def inner(part):
            return self.view(part, stock=stock, is_update=is_update)

        if isinstance(value, list | tuple) and not isinstance(value, _DeltaSnapshot):
            value = self.chat(value, is_update=is_update) if stock else value
            # Which of several updates brings a summary is not the test's concern: states are.
            shown = [each for each in value if not is_stand_in(each)]
            return [inner(each) for each in shown if not (is_update and self.is_summary(each))]
        if message := as_message(value):
            return [] if is_stand_in(value) else self.message(message, stock)
        if (fields := fields_of(value)) is not None:
            if stock and isinstance(value, Send) and self.has_erased_call(value.arg):
                fields["node"] = "__erased__"
            return type(value).__name__, inner(fields)
        if stock and self.has_erased_call([value]):
            prose = {"description": "[redacted]"} if "description" in value else {}
            return {**value, "args": {}, **prose}
        if isinstance(value, dict):
            return {key: inner(part) for key, part in value.items()}
        for text in self.redacted if stock and isinstance(value, str) else ():
            value = value.replace(text, "[redacted]")
        return value

    def is_summary(self, value):
        message = as_message(value)
        return bool(message) and message["type"] != "remove" and message["id"].startswith("S")

    def has_erased_call(self, calls):
        calls = calls if isinstance(calls, list) else []
        refs = (c["args"].get("ref") for c in calls if isinstance(c, dict) and "args" in c)
        return any(self.calls.get(ref) in self.gone for ref in refs)

    def message(self, message, stock):
        if stock and message["id"] in self.gone:
            return []
        content = message["content"]
        if message["id"] in self.unsealed and isinstance(content, list) and stock:
            content = [block for block in content if block["type"] != "thinking"]
        plain = Erased({}, redacted=self.redacted)
        fields = {**message, "content": content}
        return {key: plain.view(part, stock=stock) for key, part in fields.items()}
