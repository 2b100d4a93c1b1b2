"""Clearing tool results that the model has read."""

from collections.abc import Collection

from langchain_core.runnables import RunnableConfig

from lg_context.flow import Flow
from lg_context.nodes.editor import Editor, reported
from lg_context.window.budget import Budget
from lg_context.window.compaction import clearing, cuts, ledger
from lg_context.window.compaction.fit import check_possible, oversized, shorten_oversized
from lg_context.window.options import (
    Trigger,
    optional_number,
    parse_trigger,
    tool_names,
    whole_number,
)
from lg_context.window.plan import Clearing
from lg_context.window.steps import total
from lg_context.window.window import Window

WORTHWHILE, WORTHWHILE_IF_DUE = 0.7, 0.2
"""The share of history that clearing must free. It voids the provider's cache as a summary does, so
by default it must free about as much. Less will do for the user's own trigger, or over budget."""


class ClearToolResults(Editor):
    """Shortens results larger than a quarter of the budget, and clears old ones in batches.

    Args:
        trigger: When to clear, as for `Summarize`.
        keep: How many of the latest results stay. So does any that the model has not read.
        include: The only tools whose results may be cleared.
        exclude: Tools whose results are never cleared.
        clear_arguments: Clear the calls' arguments too.
        clear_at_least: Wait until so many tokens can be freed at once. By default, most of the
            history, or a fifth of it if there is a `trigger` or the prompt is over budget.
        placeholder: What stands in for a result. It may use `{tool}`, `{size}` and `{id}`.
        ledger_tokens: The size of the list of identifiers that left the prompt; 0 for none.
        persist: Rewrite the messages, instead of writing a plan.
    """

    name = "clear"

    def __init__(
        self,
        budget: Budget,
        *,
        trigger: Trigger | None = None,
        keep: int = cuts.LAST_REPLIES,
        include: Collection[str] | None = None,
        exclude: Collection[str] = (),
        clear_arguments: bool = False,
        clear_at_least: int | None = None,
        placeholder: str | None = None,
        ledger_tokens: int | None = None,
        persist: bool = False,
        messages_key: str = "messages",
    ) -> None:
        super().__init__(budget, messages_key, persist)
        self.trigger = None if trigger is None else parse_trigger(trigger)
        self.keep = whole_number("keep", keep)
        self.clear_at_least = optional_number("clear_at_least", clear_at_least)
        self.ledger_tokens = optional_number("ledger_tokens", ledger_tokens)
        if placeholder is not None and not (isinstance(placeholder, str) and placeholder.strip()):
            raise ValueError("placeholder must be some text: providers refuse an empty result.")
        self.rule = Clearing(
            through="",
            include=None if include is None else tool_names("include", include),
            exclude=tool_names("exclude", exclude),
            arguments=clear_arguments,
            placeholder=placeholder,
        )
        if both := set(self.rule["include"] or ()) & set(self.rule["exclude"]):
            raise ValueError(f"{sorted(both)} are in both include and exclude. Choose one.")

    def due(self, window: Window) -> bool:
        return bool(oversized(window)) or self._cleared(window) is not None

    def _cleared(self, window: Window) -> Window | None:
        if not cuts.triggered(window, self.trigger):
            return None
        if (through := clearing.last_clearable(window, self.keep)) is None:
            return None
        after = clearing.with_rule(window, {**self.rule, "through": through})
        least: float | None = self.clear_at_least
        if least is None:
            is_due = self.trigger or cuts.over(window)
            least = total(window.movable) * (WORTHWHILE_IF_DUE if is_due else WORTHWHILE)
        return after if window.tokens - after.tokens >= max(1, least) else None

    def step(self, window: Window, config: RunnableConfig) -> Flow[Window]:
        """This does not ask `due`, which would build the cleared window a second time."""
        return self.edit(window, config)

    def edit(self, window: Window, config: RunnableConfig) -> Flow[Window]:
        yield from ()
        shortened = shorten_oversized(window)
        if (after := self._cleared(shortened)) or shortened is not window:
            check_possible(window)
        window = reported(self.name, "shortened", window, shortened)
        if after is None:
            return window
        after = after.with_notes(usage=window.plan.get("usage", {}))
        tokens = min(ledger.allowance(window, self.ledger_tokens), window.tokens - after.tokens)
        return reported(self.name, "cleared", window, clearing.with_ledger(window, after, tokens))
