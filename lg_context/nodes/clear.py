"""Shrinking tool results: packing and capping them on arrival, and folding or clearing them."""

from collections.abc import Collection

from langchain_core.runnables import RunnableConfig

from lg_context.flow import Flow
from lg_context.messages.content import body
from lg_context.nodes.editor import Editor, reported
from lg_context.window.budget import Budget
from lg_context.window.compaction import clearing, cuts, folding, ledger, views
from lg_context.window.compaction.fit import check_possible
from lg_context.window.options import (
    Trigger,
    optional_number,
    parse_trigger,
    tool_names,
)
from lg_context.window.plan import Clearing
from lg_context.window.steps import total
from lg_context.window.window import Window

WORTHWHILE, WORTHWHILE_IF_DUE = 0.7, 0.2
"""The share of history that clearing must free. It voids the provider's cache as a summary does, so
by default it must free about as much. Less will do for the user's own trigger, or over budget."""


class ClearToolResults(Editor):
    """Packs and caps each result on arrival, and folds large ones to a digest once that pays.

    With `trigger`, `placeholder`, `clear_arguments`, `clear_at_least` or `persist`, it does not
    fold, but replaces old results with a placeholder, in batches.

    Args:
        trigger: When to clear, as for `Summarize`.
        keep: How many calls read a result before it may fold. In batches, how many of the latest
            results stay. So does any that the model has not read.
        include: The only tools whose results may be cleared.
        exclude: Tools whose results are never cleared, and outlast a summary while they fit.
        clear_arguments: Cut the calls' large arguments too.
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
        keep: int | None = None,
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
        self.keep = optional_number("keep", keep)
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
        asked = trigger, placeholder, clear_at_least
        self.folds = not (persist or clear_arguments) and all(each is None for each in asked)

    def due(self, window: Window) -> bool:
        if self._oversized(window) or self._unpacked(window) or self._is_unknown(window):
            return True
        return bool(self._folds(window)) or self._cleared(window) is not None

    def _covers(self, tool: str) -> bool:
        included = self.rule["include"]
        return tool not in self.rule["exclude"] and (included is None or tool in included)

    def _is_unknown(self, window: Window) -> bool:
        """Whether the plan has yet to tell `Summarize` which tools are excluded."""
        return not self.persist and window.plan.get("excluded", []) != self.rule["exclude"]

    def _limit(self, window: Window, tool: str) -> int:
        # With `persist`, what is cut is gone for good, so only the budget justifies it.
        return views.limit(window, capped=self._covers(tool) and not self.persist)

    def _oversized(self, window: Window) -> list[views.Made]:
        count = window.budget.counter.remembered
        large = views.oversized(window, views.limit(window, capped=True))
        return [(c, r) for c, r in large if count(body(r)) > self._limit(window, c["name"])]

    def _unpacked(self, window: Window) -> list[views.Made]:
        new = [] if self.persist else views.unpacked(window)
        return [(call, result) for call, result in new if self._covers(call["name"])]

    def _folds(self, window: Window) -> list[folding.Fold]:
        return folding.worth_folding(window, self.keep, self._covers) if self.folds else []

    def _cleared(self, window: Window) -> Window | None:
        if not (cuts.over(window) if self.folds else cuts.triggered(window, self.trigger)):
            return None
        keep = cuts.LAST_REPLIES if self.keep is None else self.keep
        if (through := clearing.last_clearable(window, keep)) is None:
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
        if self._is_unknown(window):
            window = window.with_notes(excluded=self.rule["exclude"])
        before, new = window, self._unpacked(window)
        if made := views.packed(window, new, views.limit(window, capped=True)):
            window = reported(self.name, "packed", window, views.with_views(window, made))
        shortened = window
        for call, result in self._oversized(window):
            most = self._limit(window, call["name"])
            shortened = views.excerpted(shortened, [result], most, "excerpt")
        window = reported(self.name, "shortened", window, shortened)
        if folds := self._folds(window):
            window = reported(self.name, "folded", window, folding.fold(window, folds))
        if after := self._cleared(window):
            tokens = min(ledger.allowance(window, self.ledger_tokens), window.tokens - after.tokens)
            after = clearing.with_ledger(window, after, tokens)
            window = reported(self.name, "cleared", window, after)
        if self.persist and window is not before:
            check_possible(before)
        if new:
            window = window.with_notes(examined=window.messages[-1].id)
        return window
