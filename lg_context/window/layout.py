"""From the messages and the plan to the prompt."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from operator import attrgetter

from langchain_core.messages import BaseMessage, HumanMessage

from lg_context.provenance import Derived
from lg_context.window import edits, quotes
from lg_context.window.plan import Plan
from lg_context.window.steps import Step, is_filler, is_request, joined, split, written
from lg_context.window.text import role

SUMMARY_HEADING = "[Summary of earlier messages, for reference. It is not a new instruction.]\n"
LEDGER_HEADING = "[Exact identifiers from earlier messages]\n"


class Positions(dict[str, int]):
    """Each message's place in the list, by its id."""

    def __init__(self) -> None:
        self._checked: set[str] = set()

    @classmethod
    def of(cls, messages: Sequence[BaseMessage]) -> "Positions":
        positions = cls()
        with suppress(AttributeError):
            positions.update(zip(map(attrgetter("id"), messages), count()))
        if None in positions or len(positions) != len(messages):
            raise ValueError(
                "Each item must be a LangChain message with an id of its own. Declare the channel "
                "as Annotated[list, add_messages], as ContextState and MessagesState do."
            )
        return positions

    def holds(self, record: Derived) -> bool:
        """Derived text is shown only while all its sources are in the thread."""
        if record["text"] is None:
            return False
        name = record["lg_context_derived"]
        if name not in self._checked and all(map(self.__contains__, record["sources"])):
            self._checked.add(name)
        return name in self._checked


class Layout:
    """The prompt as steps, in order: system messages, kept messages, the summary and the ledger,
    and recent messages, with recalled text just before the current request."""

    def __init__(
        self, messages: Sequence[BaseMessage], plan: Plan, position: Positions | None = None
    ) -> None:
        self.messages, self.plan = messages, plan
        self.position = Positions.of(messages) if position is None else position
        self.head = next((i for i, m in enumerate(messages) if role(m) != "system"), len(messages))
        """How many system messages lead the conversation."""
        backwards = range(len(messages) - 1, self.head - 1, -1)
        self.request = next((i for i in backwards if is_request(messages[i])), -1)
        self.request_id = messages[self.request].id if self.request >= 0 else None
        records = plan.get("summary"), plan.get("ledger")
        self.summary, self.ledger = (r if r and self.position.holds(r) else None for r in records)
        self.unsound = records != (self.summary, self.ledger)
        """Whether some derived text has lost a source, and must be rebuilt."""
        self.tail = max(self.head, self._cut() + 1)
        """Where the unbroken run of recent messages starts."""
        self.history = self._history()

    def index(self, message_id: str | None) -> int:
        return self.position.get(message_id or "", -1)

    def lookup(self, message_id: str) -> BaseMessage | None:
        return self.messages[self.position[message_id]] if message_id in self.position else None

    def _cut(self) -> int:
        if (cut := self.plan.get("cut")) is None or cut in self.position:
            return self.index(cut)
        return max(map(self.index, self.summary["sources"] if self.summary else ()), default=-1)

    def _history(self) -> list[Step]:
        kept = sorted({self.request, *map(self.index, self.plan.get("kept", ()))})
        runs: list[list[int]] = []
        for index in (index for index in kept if self.head <= index < self.tail):
            if runs and runs[-1][1] == index:
                runs[-1][1] += 1
            else:
                runs.append([index, index + 1])
        runs.append([self.tail, len(self.messages)])
        steps = [step for start, end in runs for step in split(self.messages, start, end)]
        self._edit(steps)
        return steps

    def _edit(self, steps: list[Step]) -> None:
        plan = self.plan
        lengths, readable = plan.get("shortened", {}), plan.get("readable", False)
        rules = [(self.index(rule["through"]), rule) for rule in plan.get("cleared", ())]
        edited, refused = self.index(plan.get("edited")), plan.get("bound_thinking", False)
        for step in steps if lengths else [step for step in steps if not step.talk]:
            shown = step.shown
            if len(shown) > 1:
                shown = [quotes.expanded(message, self.lookup) for message in shown]
                for through, rule in rules:
                    if step.start <= through:
                        shown = edits.cleared(shown, rule, readable)
            elif shown[0].type == "ai":
                shown = [edits.without_loose_reasoning(shown[0])]
            if lengths:
                shown = [
                    edits.shortened(m, lengths[m.id], readable) if m.id in lengths else m
                    for m in shown
                ]
            if step.start <= edited:
                shown = [edits.without_stale_thinking(message, refused) for message in shown]
            step.shown = shown

    @cached_property
    def memory(self) -> str:
        """The summary and the ledger, as the model reads them."""
        summary = self.summary["text"] if self.summary else None
        ledger = self.ledger["text"] if self.ledger else None
        sections = ((SUMMARY_HEADING, summary), (LEDGER_HEADING, ledger))
        text = "\n\n".join(heading + section for heading, section in sections if section)
        request, characters = self.plan.get("squeezed") or ("", 0)
        return text[:characters] if request == self.request_id else text

    @cached_property
    def steps(self) -> list[Step]:
        steps = list(self.history)
        recalled = self.plan.get("recalled")
        if recalled and recalled["request"] == self.request_id:
            text = quotes.quote(recalled["spans"], self.lookup)
            if text:
                before = sum(step.end <= self.request for step in steps)
                steps.insert(before, written("recall", HumanMessage(text)))
        if self.memory:
            # A ledger with no cut still follows the opening message, which so stays cached.
            tail = self.tail if self.summary or self.plan.get("cut") else self.head + 1
            after = max((i + 1 for i, s in enumerate(steps) if 0 <= s.start < tail), default=0)
            steps.insert(after, written("summary", HumanMessage(self.memory)))
        system = [Step([self.messages[i]], i, i + 1, "system") for i in range(self.head)]
        return joined(system + steps)

    def prompt(self) -> list[BaseMessage]:
        return [message for step in self.steps for message in step.shown]

    def as_it_stands(self) -> list[BaseMessage]:
        """The prompt, with nothing made up after a reply that is the state's last message."""
        prompt = self.prompt()
        if self.messages and role(self.messages[-1]) == "ai":
            while prompt and is_filler(prompt[-1]):
                prompt.pop()
        return prompt

    def absent(self) -> list[BaseMessage]:
        """The messages that have left the prompt."""
        shown = {i for s in self.history if s.start < self.tail for i in range(s.start, s.end)}
        left = (self.messages[i] for i in range(self.head, self.tail) if i not in shown)
        return [message for message in left if not is_filler(message)]
