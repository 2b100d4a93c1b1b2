"""What the nodes that edit the window share: reading it from the state, and writing it back."""

import logging
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from lg_context.flow import Flow
from lg_context.nodes import subgraphs
from lg_context.nodes.base import Node, Update
from lg_context.nodes.events import report
from lg_context.nodes.per_run import budget_for
from lg_context.provenance import PLAN
from lg_context.recent import Recent
from lg_context.window import persist
from lg_context.window.budget import Budget
from lg_context.window.compaction.fit import check_possible
from lg_context.window.plan import Plan, read_plan
from lg_context.window.positions import NOWHERE, Positions, positions_of
from lg_context.window.prompt import Prompt
from lg_context.window.providers.checksums import without_stale_thinking
from lg_context.window.usage import with_work
from lg_context.window.window import Window

INDEXED_MESSAGES = 200_000
"""For how many messages, over all threads, the positions are kept: about 25 MB."""

# These hold ids alone and are checked at each use, so they change no result, only its cost.
_positions = Recent[str | None, Positions](INDEXED_MESSAGES, lambda known: len(known.ids) + 10)


class WindowNode(Node):
    def __init__(self, budget: Budget, messages_key: str) -> None:
        if not isinstance(budget, Budget):
            raise TypeError(
                f"{type(self).__name__} needs a Budget, as in Budget(max_input_tokens=8000), "
                f"not {type(budget).__name__}."
            )
        self.budget, self.messages_key = budget, messages_key

    @property
    def may_block(self) -> bool:
        return self.budget.counter.may_block

    def read(
        self, state: Mapping[str, Any], config: RunnableConfig, *, planned: bool = True
    ) -> Flow[Window]:
        messages = read_messages(state, self.messages_key)
        budget = yield from budget_for(self.budget, state, config)
        # A run can get past the Redact node, as when it is resumed with an update.
        messages = budget.screen.chat(messages) if budget.screen else messages
        if not planned:
            return window_of(messages, persist.plan_of(messages), budget)
        plan = yield from subgraphs.resumed(read_plan(state), messages, config)
        return window_of(messages, plan, budget)


class Editor(WindowNode):
    """A node that edits the window: in the plan, or with `persist=True` in the messages."""

    name: str

    def __init__(self, budget: Budget, messages_key: str, persist: bool = False) -> None:
        super().__init__(budget, messages_key)
        self.persist = persist

    @abstractmethod
    def due(self, window: Window) -> bool:
        """Whether there may be work to do. It is cheap, and does no I/O."""

    @abstractmethod
    def edit(self, window: Window, config: RunnableConfig) -> Flow[Window]: ...

    def step(self, window: Window, config: RunnableConfig) -> Flow[Window]:
        if not self.due(window):
            return window
        check_possible(window)
        return (yield from self.edit(window, config))

    def flow(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Update]:
        if self.persist and self.messages_key == "messages" and subgraphs.parents(config):
            raise ValueError(
                "With persist=True in a subgraph, summaries would land in the parent's chat, "
                "and removals would not reach it. Use the default mode on ContextState, or give "
                "the subgraph a channel of its own and name it with messages_key."
            )
        before = yield from self.read(state, config, planned=not self.persist)
        after = yield from self.step(before, config)
        return (yield from self.update(state, before, after, config))

    def update(
        self, state: Mapping[str, Any], before: Window, after: Window, config: RunnableConfig
    ) -> Flow[Update]:
        """The state update that makes an edit last."""
        after = without_stale_thinking(after)
        if not self.persist:
            return (yield from patch(state, before, after, config))
        update = persist.rewrite(after, edited=after is not before)
        return {self.messages_key: update} if update else {}


def reported(node: str, action: str, before: Window, after: Window, **figures: Any) -> Window:
    """Send an event for an edit, and return `after` with the edit added to the thread's totals."""
    if after is before:
        return before
    freed = before.tokens - after.tokens
    sizes = {
        "tokens_before": before.tokens,
        "tokens": after.tokens,
        "freed": freed,
        "messages": len(after.prompt()),
        "tools": len(after.budget.offered(after.tools_in_view())),
    }
    report(
        node,
        action,
        level=logging.INFO,
        **sizes,
        **{k: v for k, v in figures.items() if k != "bills"},
    )
    totals = with_work(after.plan.get("usage", {}), freed={node: max(0, freed)}, **figures)
    return after.with_notes(usage=totals)


def patch(
    state: Mapping[str, Any], before: Window, after: Window, config: RunnableConfig
) -> Flow[Update]:
    """The update that gives the state the plan of `after`. `before` is the window as read."""
    stored, plan = read_plan(state), (after := after.without_stale_views()).plan
    if plan is not before.plan:
        yield from subgraphs.save(before.plan, after, config)
    changes = {key: value for key, value in plan.items() if value != stored.get(key)}
    return {PLAN: {"patch": changes}} if changes else {}


def window_of(messages: Sequence[BaseMessage], plan: Plan, budget: Budget) -> Window:
    return Window(messages, plan, budget, _positions_of(messages, plan))


def prompt_of(state: Mapping[str, Any], messages_key: str) -> Prompt:
    messages, plan = read_messages(state, messages_key), read_plan(state)
    return Prompt(messages, plan, _positions_of(messages, plan))


def _positions_of(messages: Sequence[BaseMessage], plan: Plan) -> Positions:
    """A thread is known here by its first message, since `model_input` is given no config."""
    first = getattr(messages[0], "id", None) if messages else None
    positions = positions_of(messages, plan, _positions.get(first) or NOWHERE)
    _positions.put(first, positions._replace(hashes=[]))
    return positions


def read_messages(state: Mapping[str, Any], key: str) -> Sequence[BaseMessage]:
    if key not in state:
        raise ValueError(f"The state has no {key!r} channel. Name yours with messages_key.")
    messages: Sequence[BaseMessage] = state[key]
    return messages
