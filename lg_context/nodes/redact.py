"""`Redact`: taking personal data and secrets out of the chat before any model reads it."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig

from lg_context.flow import Flow
from lg_context.messages.fields import field
from lg_context.messages.screen import Screen
from lg_context.messages.targets import Targets, as_list
from lg_context.nodes import rewriting
from lg_context.nodes.base import Node, Update
from lg_context.nodes.editor import read_messages
from lg_context.nodes.events import report
from lg_context.provenance import PLAN
from lg_context.upstream.config import channels_of


class Redact(Node):
    """Puts `[redacted]` in the place of each match in the state's messages.

    Put it first in the graph, and after the tools. The input that it was given is in the thread's
    history by then, unless the checkpointer has `redact=` too.

    Args:
        redact: Any of `"card"`, `"email"`, `"iban"` and `"api_key"`, compiled patterns, and
            functions of a string that return the new text, or the strings or places to redact.
    """

    name = "redact"

    def __init__(self, redact: Targets | Screen, *, messages_key: str = "messages") -> None:
        self.screen = redact if isinstance(redact, Screen) else Screen(as_list(redact))
        if not self.screen.finders:
            raise ValueError('Redact needs something to look for, as in Redact(["card"]).')
        self.messages_key = messages_key

    def due(self, state: Mapping[str, Any]) -> bool:
        return self.screen.chat(messages := state[self.messages_key]) is not messages

    def flow(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Update]:
        yield from ()
        key = self.messages_key
        before = read_messages(state, key)
        if (after := self.screen.chat(before)) is before:
            return {}
        changed = [
            field(old, "id") for old, new in zip(before, after, strict=True) if new is not old
        ]
        report(self.name, "redacted", messages=len(changed))
        write = rewriting.of_messages(list(before), list(after), "", channels_of(config).get(key))
        return {key: write, **rewriting.of_plan(state.get(PLAN) or {}, set(changed), self.screen)}
