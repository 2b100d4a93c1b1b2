"""The window: a prompt measured against its budget. Each edit gives a new one."""

from collections.abc import Iterator, Sequence
from copy import copy
from itertools import dropwhile, islice
from typing import Unpack

from langchain_core.messages import BaseMessage, HumanMessage

from lg_context.messages.fields import field
from lg_context.messages.kinds import is_filler
from lg_context.provenance import LEADING, PLAN
from lg_context.window.budget import Budget
from lg_context.window.options import Size, in_tokens
from lg_context.window.own_tools import DISPATCH_TOKENS, LOADING_TOKENS, READ_TOOL
from lg_context.window.plan import Plan
from lg_context.window.positions import Positions
from lg_context.window.prompt import Prompt
from lg_context.window.providers.server_tools import ran_server_tools
from lg_context.window.steps import Step, added, joined, total
from lg_context.window.tokens.counter import PER_MESSAGE

RECENT_STEPS = 8
"""How far back a provider's count is looked for. An older one says little about this prompt."""
MARGIN = 1.03
"""What is added to the provider's ratio to our count, since the next text may differ in kind."""
MOST_CORRECTION = 3.0
"""Beyond this ratio, the provider's count is of something else, such as its own web searches."""
REFUSAL_LASTS = 100
"""A limit learned from a refusal holds until the thread has doubled, and for so many messages more.
So a wrong one wears off, and a right one is tested ever more rarely."""
SMALL_PROMPT, MOST_SMALL_CORRECTION = 1000, 1.5
"""Under this many tokens, most of a difference is the provider's fixed overhead and no ratio."""


class Window(Prompt):
    def __init__(
        self,
        messages: Sequence[BaseMessage],
        plan: Plan,
        budget: Budget,
        positions: Positions | None = None,
    ) -> None:
        super().__init__(messages, plan, positions)
        self.budget = budget
        self.parts = self._measure()
        """Tokens by part of the prompt."""
        self.tokens = sum(self.parts.values())
        self.counted = self._counted()
        """The latest reply whose prompt the provider counted, with our own count of that prompt."""
        self.limit = self._limit()
        """The budget's limit in our tokens, less what the provider has shown that we miss."""
        self.space = max(0, self.limit - self.parts["system"] - self.parts["tools"])
        """What the system prompt and the tools leave to the conversation."""
        self.movable = self._movable()
        """The steps that may leave the prompt: all but the request and what is pinned."""
        self.room = max(0, self.space - total(self.history) + total(self.movable))
        """What is left of `space` after the request and what is pinned."""

    def edit(self, **changes: Unpack[Plan]) -> "Window":
        """With changes to a part of the prompt that the model has already seen."""
        changes["edited"] = self.messages[-1].id if self.messages else None
        return self.edit_unseen(**changes)

    def edit_unseen(self, **changes: Unpack[Plan]) -> "Window":
        """With changes after all that the model has seen, so that its thinking stays valid."""
        changes["readable"] = READ_TOOL in self.budget.tools
        if self.counted:
            changes["counted"] = {str(self.counted[0].id): self.counted[1]}
        return Window(self.messages, {**self.plan, **changes}, self.budget, self.positions)

    def with_notes(self, **changes: Unpack[Plan]) -> "Window":
        """With changes that leave the prompt as it is, which so is not measured again."""
        if all(self.plan.get(key) == value for key, value in changes.items()):
            return self
        window = copy(self)
        window.plan = {**self.plan, **changes}
        return window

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
        changes["views"] = [view for id_, view in self.views.items() if id_ in shown]
        changes["folded_calls"] = [i for i in self.plan.get("folded_calls", ()) if i in shown]
        if "unsent" in self.plan:
            changes["unsent"] = {i: left for i, left in self.plan["unsent"].items() if i in shown}
        changes["cleared"] = [
            rule for rule in self.plan.get("cleared", ()) if self.index(rule["through"]) >= first
        ]
        return self.edit(**changes)

    def ending_with(self, end: int, text: str) -> "Window":
        """For sending only: the prompt up to `messages[end]`, and then this text from the user."""
        count = max(at + 1 for at, step in enumerate(self.steps) if 0 <= step.start < end)
        window, start = copy(self), [step for step in self.steps[:count] if step.kind != "filler"]
        window.steps = joined([*start, added("history", HumanMessage, text)])
        return window

    def without_stale_views(self) -> "Window":
        """Drop the views that are no longer shown, so that no text outlives its result."""
        is_tidy = len(self.views) == len(self.plan.get("views", ()))
        return self if is_tidy else self.with_notes(views=list(self.views.values()))

    def reached(self, trigger: list[list[Size]]) -> bool:
        """Whether the prompt, without recalled text, has all the sizes of one of these clauses."""
        tokens = self.tokens - self.parts["recall"]

        def met(size: Size) -> bool:
            if size[0] == "messages":
                return sum(len(step.shown) for step in self.history) >= size[1]
            return tokens >= in_tokens(size, self.limit)

        return any(all(map(met, clause)) for clause in trigger)

    def _measure(self) -> dict[str, int]:
        """Count each step, and return the sums by part."""
        counter, request = self.budget.counter, self.request
        parts = {
            "system": self.budget.system_tokens(),
            "tools": self.budget.tool_tokens(self.tools_in_view()) + self._dispatching(),
            **dict.fromkeys(("request", "words", "summary", "recall", "history", "filler"), 0),
        }
        for step in self.steps:
            if step.kind == "recall":
                step.tokens = PER_MESSAGE + counter.lines(step.shown[0].text)
            else:
                step.tokens = counter.step(step.shown, step.is_plain)
            parts["request" if step.start <= request < step.end else step.kind] += step.tokens
        parts["history"] += parts.pop("filler")
        return parts

    def _dispatching(self) -> int:
        """Tokens in the tool that calls loaded tools, and around their schemas."""
        return (
            0
            if self.plan.get("tools") is None
            else DISPATCH_TOKENS + LOADING_TOKENS * len(self.loaded)
        )

    def _movable(self) -> list[Step]:
        own: Iterator[int] = (
            i for i in range(self.head, len(self.messages)) if not is_filler(self.messages[i])
        )
        own = dropwhile(lambda i: str(self.messages[i].id).startswith(LEADING), own)
        opening = list(islice(own, self.budget.keep_first + 1))
        # A message that middleware adds anew each time may change, so no summary may cover it.
        first = opening[-1] - 1 if len(opening) > self.budget.keep_first else len(self.messages)
        pin = self.budget.pin
        return [
            step
            for step in self.history
            if step.start > first
            and not step.start <= self.request < step.end
            and not (pin and any(map(pin, self.messages[step.start : step.end])))
        ]

    def _counted(self) -> tuple[BaseMessage, int] | None:
        recent = reversed(self.history[-RECENT_STEPS:])
        step = next((s for s in recent if field(s.shown[0], "usage_metadata")), None)
        if step is None:
            return None
        reply = step.shown[0]
        tokens = reply.response_metadata.get(PLAN, {}).get("input_tokens")
        tokens = tokens or self.plan.get("counted", {}).get(str(reply.id))
        if not tokens and step.start > self.index(self.plan.get("edited")):
            # Nothing was edited since, so the reply's prompt is what still stands before it.
            at = next(i for i, other in enumerate(self.steps) if other is step)
            tokens = self.tokens - total(self.steps[at:])
        return (reply, tokens) if tokens else None

    def _limit(self) -> int:
        limit = self.budget.limit
        if self.counted:
            reply, ours = self.counted
            theirs = field(reply, "usage_metadata")["input_tokens"]
            is_odd = ours >= SMALL_PROMPT and theirs > MOST_CORRECTION * ours
            if theirs > ours and not (is_odd or ran_server_tools(reply)):
                most = MOST_SMALL_CORRECTION if ours < SMALL_PROMPT else MOST_CORRECTION
                ratio = min(MARGIN * theirs / ours, most)
                limit = int(max(ours + (limit - theirs) / ratio, limit / MOST_CORRECTION))
        budget, lower, *when = self.plan.get("refused") or (0, 0)
        holds = budget == self.budget.limit and len(self.messages) <= 2 * sum(when) + REFUSAL_LASTS
        return min(limit, lower) if holds else limit
