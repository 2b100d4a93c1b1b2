"""The window: a prompt measured against its budget. Each edit gives a new one."""

from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property
from itertools import islice
from typing import Any, Unpack

from langchain_core.messages import BaseMessage

from lg_context.window.budget import Budget
from lg_context.window.edits import READ_TOOL
from lg_context.window.layout import Layout, Positions
from lg_context.window.plan import CHANNEL, Plan
from lg_context.window.sizes import Size, in_tokens
from lg_context.window.steps import Step, is_filler

MOST_CORRECTION = 3.0
"""Beyond this ratio, the provider's count is of something else, such as its own web searches."""


class Window(Layout):
    def __init__(
        self,
        messages: Sequence[BaseMessage],
        plan: Plan,
        budget: Budget,
        position: Positions | None = None,
    ) -> None:
        super().__init__(messages, plan, position)
        self.budget = budget

    def note(self, **changes: Unpack[Plan]) -> "Window":
        """With changes that leave alone what the model has already seen."""
        changes["readable"] = READ_TOOL in self.budget.tools
        if self._reply and (counted := self.counted()):
            changes["counted"] = {str(self._reply.shown[0].id): counted}
        return Window(self.messages, {**self.plan, **changes}, self.budget, self.position)

    def edit(self, **changes: Unpack[Plan]) -> "Window":
        """With changes to the prompt's prefix."""
        changes["edited"] = self.messages[-1].id if self.messages else None
        return self.note(**changes)

    def with_usage(self, totals: dict[str, Any]) -> "Window":
        """With new totals. The prompt is the same, so it is not measured again."""
        window = copy(self)
        window.plan = {**self.plan, "usage": totals}
        return window

    def changes(self, before: "Window") -> dict[str, Any]:
        return {key: value for key, value in self.plan.items() if value != before.plan.get(key)}

    @cached_property
    def parts(self) -> dict[str, int]:
        """Tokens by part of the prompt. This is also what measures each step."""
        count, request = self.budget.counter.step, self.request
        parts = {
            "system": self.budget.system_tokens(),
            "tools": self.budget.tool_tokens(self.plan.get("tools")),
            **dict.fromkeys(("request", "summary", "recall", "history", "filler"), 0),
        }
        for step in self.steps:
            step.tokens = tokens = count(step.shown, step.talk)
            parts["request" if step.start <= request < step.end else step.kind] += tokens
        parts["history"] += parts.pop("filler")
        return parts

    @cached_property
    def tokens(self) -> int:
        return sum(self.parts.values())

    @property
    def space(self) -> int:
        """What the system prompt and the tools leave to the conversation."""
        return max(0, self.limit - self.parts["system"] - self.parts["tools"])

    @cached_property
    def movable(self) -> list[Step]:
        """The steps that may leave the prompt: all but the request and what is pinned."""
        own = (i for i in range(self.head, len(self.messages)) if not is_filler(self.messages[i]))
        first = max(islice(own, self.budget.keep_first), default=-1)
        pin = self.budget.pin
        _ = self.parts
        return [
            step
            for step in self.history
            if step.start > first
            and not step.start <= self.request < step.end
            and not (pin and any(map(pin, self.messages[step.start : step.end])))
        ]

    @property
    def room(self) -> int:
        """What is left of `space` after the request and what is pinned."""
        return max(0, self.space - total(self.history) + total(self.movable))

    @cached_property
    def limit(self) -> int:
        """The budget's limit in our tokens, less what the provider has shown that we miss."""
        limit = nominal = self.budget.limit
        if self._reply and (counted := self.counted()):
            reported = self._reply.shown[0].usage_metadata["input_tokens"]  # type: ignore[attr-defined]
            if reported > counted:
                # In a small prompt, most of a difference is fixed overhead and not a ratio.
                ratio = min(1.03 * reported / counted, 1.5 if counted < 1000 else MOST_CORRECTION)
                limit = int(max(counted + (limit - reported) / ratio, limit / MOST_CORRECTION))
        refused_at, lower = self.plan.get("refused") or (0, 0)
        return min(limit, lower) if refused_at == nominal else limit

    @cached_property
    def _reply(self) -> Step | None:
        """The latest step in which the provider counted its prompt."""
        recent = reversed(self.history[-8:])
        return next((s for s in recent if s.shown[0].__dict__.get("usage_metadata")), None)

    def counted(self) -> int | None:
        """Our count of the prompt that the provider counted last."""
        if self._reply is None:
            return None
        reply = self._reply.shown[0]
        known: int | None = reply.response_metadata.get(CHANNEL, {}).get("input_tokens")
        known = known or self.plan.get("counted", {}).get(str(reply.id))
        if known or self._reply.start <= self.index(self.plan.get("edited")):
            return known
        at = next(i for i, step in enumerate(self.steps) if step is self._reply)
        return self.tokens - total(self.steps[at:])

    def reached(self, clauses: list[list[Size]]) -> bool:
        tokens = self.tokens - self.parts["recall"]

        def met(size: Size) -> bool:
            if size[0] == "messages":
                return sum(len(step.shown) for step in self.history) >= size[1]
            return tokens >= in_tokens(size, self.limit)

        return any(all(map(met, clause)) for clause in clauses)

    def without(self, leaving: Sequence[Step], **changes: Unpack[Plan]) -> "Window":
        """With these steps out of the prompt."""
        if not leaving:
            return self.edit(**changes)
        gone, tail = {step.start for step in leaving}, max(self.tail, leaving[-1].end)
        staying = [step for step in self.history if step.start not in gone]
        shown = {message.id for step in staying for message in step.shown}
        earlier = (m for s in staying if s.start < tail for m in self.messages[s.start : s.end])
        first = staying[0].start if staying else tail
        changes["cut"] = self.messages[tail - 1].id
        changes["kept"] = [str(message.id) for message in earlier]
        changes["shortened"] = {
            id_: length for id_, length in self.plan.get("shortened", {}).items() if id_ in shown
        }
        changes["cleared"] = [
            rule for rule in self.plan.get("cleared", ()) if self.index(rule["through"]) >= first
        ]
        return self.edit(**changes)


def total(steps: Iterable[Step]) -> int:
    return sum(step.tokens for step in steps)
