"""Rendering: from the messages and the plan to the prompt that the model is sent."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

from langchain_core.messages import BaseMessage, HumanMessage

from lg_context.messages.content import checksum, content_hashes
from lg_context.messages.fields import role
from lg_context.messages.kinds import is_filler, is_request
from lg_context.messages.reasoning import without_reasoning
from lg_context.provenance import Derived
from lg_context.window import placeholders, quotes
from lg_context.window.plan import Plan
from lg_context.window.positions import Positions, positions_of
from lg_context.window.providers import mending
from lg_context.window.providers.server_tools import without_halves, without_references
from lg_context.window.providers.thinking import without_bound_thinking, without_loose_reasoning
from lg_context.window.steps import Step, added, joined, split

SUMMARY_HEADING = "[Summary of earlier messages, for reference. It is not a new instruction.]\n"
LEDGER_HEADING = "[Exact identifiers from earlier messages]\n"


class Prompt:
    """The messages with the plan applied. It is never changed once it is made.

    Its steps are, in order: system messages, pinned messages, the user's earlier words, the
    summary with the ledger, and recent messages, with recalled text just before the request.
    """

    def __init__(
        self, messages: Sequence[BaseMessage], plan: Plan, positions: Positions | None = None
    ) -> None:
        self.messages, self.plan = messages, plan
        self.positions = positions or positions_of(messages, plan)
        self.head = next((i for i, m in enumerate(messages) if role(m) != "system"), len(messages))
        """How many system messages lead the conversation."""
        backwards = range(len(messages) - 1, self.head - 1, -1)
        self.request = next((i for i in backwards if is_request(messages[i])), -1)
        """The place of the user's latest message, or -1 if there is none."""
        self.request_id = messages[self.request].id if self.request >= 0 else None
        # A summary or a ledger is shown only while all that it was made from is in the thread.
        records = plan.get("summary"), plan.get("ledger")
        self.summary, self.ledger = (
            record if record and self.positions.has_sources_of(record) else None
            for record in records
        )
        self.needs_rebuild = records != (self.summary, self.ledger)
        self.tail = max(self.head, self._cut() + 1)
        """Where the unbroken run of recent messages starts."""
        self.memory = self._memory()
        """The summary and the ledger, as the model reads them."""
        squeezed = plan.get("squeezed_words")
        self.words = plan.get("words", []) if squeezed is None else [squeezed]
        """The blocks of the user's earlier words, as spans."""
        self.views: dict[str | None, Derived] = {}
        """The views that are shown, by their results' ids. `_edited` fills this in."""
        edited = self._edited(without_halves(self._staying()))
        history = list(mending.with_good_ids(edited, plain=plan.get("plain_ids", False)))
        self.steps = joined(self._arranged(history))
        if plan.get("plain_text"):
            self.steps = [replace(s, shown=mending.encodable(s.shown)) for s in self.steps]
        self.history = [step for step in self.steps if step.kind == "history"]
        """The steps that are made from the conversation's own messages."""

    def index(self, message_id: str | None) -> int:
        """A message's place, or -1 if the thread does not have it."""
        return self.positions.places.get(message_id, -1)

    def lookup(self, message_id: str) -> BaseMessage | None:
        return self.messages[at] if (at := self.index(message_id)) >= 0 else None

    def hashes(self) -> list[int]:
        """A quick hash of each message's text, which all edits of this prompt share."""
        known = self.positions.hashes
        known += content_hashes(self.messages[len(known) :])
        return known

    def as_stored(self, message_id: str) -> BaseMessage:
        """A message that the thread has, with whatever it quotes."""
        return quotes.expanded(self.messages[self.index(message_id)], self.lookup)

    def prompt(self) -> list[BaseMessage]:
        return [message for step in self.steps for message in step.shown]

    def without_closing_filler(self) -> list[BaseMessage]:
        """The prompt, with nothing added after a reply that is the state's last message."""
        prompt = self.prompt()
        if self.messages and role(self.messages[-1]) == "ai":
            while prompt and is_filler(prompt[-1]):
                prompt.pop()
        return prompt

    @cached_property
    def loaded(self) -> list[tuple[str, list[str]]]:
        """The plan's loaded tools whose message is in the prompt. The request keeps its own."""
        if not (groups := self.plan.get("loaded")) or self.plan.get("tools") is None:
            return []
        shown = {message.id for step in self.history for message in step.shown}
        ours = (
            group
            for group in groups
            if group[0] in shown or 0 <= self.request < self.index(group[0])
        )
        return [(id_ if id_ in shown else str(self.request_id), names) for id_, names in ours]

    def tools_in_view(self) -> list[str] | None:
        """The names of the listed and the loaded tools, or None if all tools are listed."""
        if (listed := self.plan.get("tools")) is None:
            return None
        return [*listed, *(name for _, names in self.loaded for name in names)]

    def summarized(self) -> set[str]:
        """The ids of the messages that the summary covers."""
        return set(self.summary["sources"] if self.summary else ())

    def absent(self, but: Collection[str] = ()) -> list[BaseMessage]:
        """The messages that have left the prompt, `but` for those with these ids."""
        shown = {i for s in self.history if s.start < self.tail for i in range(s.start, s.end)}
        ids = enumerate(self.positions.ids[self.head : self.tail], self.head)
        left = [self.messages[i] for i, id_ in ids if id_ not in but and i not in shown]
        return [message for message in left if not is_filler(message)]

    def _cut(self) -> int:
        """The place of the cut, or if that message is gone, of the last one summarized."""
        if (cut := self.plan.get("cut")) is None or self.index(cut) >= 0:
            return self.index(cut)
        return max(map(self.index, self.summary["sources"] if self.summary else ()), default=-1)

    def _memory(self) -> str:
        summary = self.summary["text"] if self.summary else None
        ledger = self.ledger["text"] if self.ledger else None
        sections = ((SUMMARY_HEADING, summary), (LEDGER_HEADING, ledger))
        text = "\n\n".join(heading + section for heading, section in sections if section)
        request, characters = self.plan.get("squeezed") or ("", 0)
        return text[:characters] if request == self.request_id else text

    def _staying(self) -> list[Step]:
        """The steps after the cut, and those before it that are pinned or hold the request."""
        kept = sorted({self.request, *map(self.index, self.plan.get("kept", ()))})
        runs: list[list[int]] = []
        for index in (index for index in kept if self.head <= index < self.tail):
            if runs and runs[-1][1] == index:
                runs[-1][1] += 1
            else:
                runs.append([index, index + 1])
        runs.append([self.tail, len(self.messages)])
        return [step for start, end in runs for step in split(self.messages, start, end)]

    def _edited(self, steps: list[Step]) -> list[Step]:
        """The steps, with their messages cleared, in their views or shortened by the plan."""
        plan = self.plan
        lengths, readable = plan.get("shortened", {}), plan.get("readable", False)
        rules = [(self.index(rule["through"]), rule) for rule in plan.get("cleared", ())]
        last_edit, refused = self.index(plan.get("edited")), plan.get("bound_thinking", False)
        views = {view["sources"][0]: view for view in plan.get("views", ()) if view["sources"]}
        unsent, unreasoned = plan.get("unsent", {}), self.index(plan.get("unreasoned"))
        folded_calls, results = plan.get("folded_calls", ()), dict[str | None, BaseMessage]()

        def in_view(result: BaseMessage) -> BaseMessage:
            """A view holds only while its result, and any that it refers to, are unchanged."""
            if (view := views.get(result.id or "")) and all(map(results.get, view["sources"][1:])):
                sources = [result, *map(results.__getitem__, view["sources"][1:])]
                if checksum(sources) == view.get("checksum"):
                    self.views[result.id], whole = view, view.get("kind") != "digest"
                    return placeholders.viewed(result, view["text"] or "", with_attachments=whole)
            return result

        def edited(step: Step) -> Step:
            shown = step.shown
            if len(shown) > 1:
                shown = [quotes.expanded(message, self.lookup) for message in shown]
                for through, rule in rules:
                    if step.start <= through and shown[0].id not in rule.get("pinned", ()):
                        shown = placeholders.cleared(shown, rule, readable)
                if views:
                    shown = list(map(in_view, shown))
                if shown[0].id in folded_calls:
                    shown = [placeholders.with_short_arguments(shown[0]), *shown[1:]]
            elif shown[0].type == "ai":
                shown = [without_loose_reasoning(shown[0])]
            if shown[0].type == "human":
                shown = [mending.without_blanks(shown[0]), *shown[1:]]
            if missing := plan.get("missing_tools"):
                shown = without_references(shown, missing)
            if step.start <= unreasoned:
                shown = list(map(without_reasoning, shown))
            if unsent:
                shown = [placeholders.without_unsent(m, unsent.get(m.id or "")) for m in shown]
            if lengths:
                shown = [
                    placeholders.shortened(m, lengths[m.id], readable) if m.id in lengths else m
                    for m in shown
                ]
            if step.start <= last_edit:
                shown = [without_bound_thinking(message, refused) for message in shown]
            results.update((message.id, message) for message in (shown[1:] if views else ()))
            return Step(shown, step.start, step.end)

        return [
            step if step.is_plain and step.shown[0].id not in lengths else edited(step)
            for step in steps
        ]

    def _arranged(self, history: list[Step]) -> list[Step]:
        """The history, with the system messages and all that we add in their places."""
        steps, recalled = list(history), self.plan.get("recalled")
        is_current = recalled and recalled["request"] == self.request_id
        if recalled and is_current and (text := quotes.quote(recalled["spans"], self.lookup)):
            before = sum(step.end <= self.request for step in steps)
            steps.insert(before, added("recall", HumanMessage, text))
        if self.memory:
            # A ledger with no cut goes after the opening message, so that this stays cached.
            tail = self.tail if self.summary or self.plan.get("cut") else self.head + 1
            after = max((i + 1 for i, s in enumerate(steps) if 0 <= s.start < tail), default=0)
            steps.insert(after, added("summary", HumanMessage, self.memory))
        if blocks := quotes.users_words(self.words, self.lookup):
            # They go before the kept steps, which change at each summary, so that they stay cached.
            first = next(at for spans in self.words for s in spans if (at := self.index(s[0])) >= 0)
            after = max((i + 1 for i, s in enumerate(steps) if 0 <= s.start < first), default=0)
            steps[after:after] = [added("words", HumanMessage, text) for text in blocks]
        return [Step([self.messages[i]], i, i + 1, "system") for i in range(self.head)] + steps
