"""Which tool results a placeholder can replace."""

from langchain_core.messages import BaseMessage

from lg_context.messages.fields import role
from lg_context.window.compaction import keeping, ledger
from lg_context.window.plan import Clearing
from lg_context.window.window import Window


def last_clearable(window: Window, keep: int) -> str | None:
    """The id of the last result that the model has read and that is not among the latest `keep`."""
    last_reply = max((s.start for s in window.history if role(s.shown[0]) == "ai"), default=-1)
    for step in reversed(window.movable):
        if results := sum(message.type == "tool" for message in step.shown):
            if keep <= 0 and step.start < last_reply:
                return window.messages[step.end - 1].id
            keep -= results
    return None


def with_rule(window: Window, rule: Clearing) -> Window:
    """Add the rule to the plan, replacing an earlier one that differs only in how far it goes."""
    rules = window.plan.get("cleared", ())
    reach = {"through": "", "pinned": []}
    others = [other for other in rules if {**other, **reach} != {**rule, **reach}]
    movable = set(window.movable).difference(keeping.worth_keeping(window))
    pinned = [str(s.shown[0].id) for s in window.history if len(s.shown) > 1 and s not in movable]
    return window.edit(cleared=[*others, {**rule, "pinned": pinned}])


def with_ledger(before: Window, after: Window, tokens: int) -> Window:
    """`after`, with the identifiers of what it cleared in its ledger."""
    pairs = zip(_shown(before), _shown(after), strict=True)
    changed = [before.lookup(str(old.id)) or old for old, new in pairs if old != new]
    return after.edit(ledger=ledger.updated(before, changed, _shown(after), tokens))


def _shown(window: Window) -> list[BaseMessage]:
    return [message for step in window.history for message in step.shown]
