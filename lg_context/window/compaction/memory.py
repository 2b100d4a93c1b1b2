"""Putting a summary, a ledger and the user's words in the place of the steps that leave."""

from collections.abc import Iterable
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from lg_context.messages.content import checksum
from lg_context.messages.fields import mark
from lg_context.messages.kinds import is_request
from lg_context.provenance import OURS, Derived, derive
from lg_context.window.compaction import ledger, log, summary, words
from lg_context.window.plan import Plan
from lg_context.window.steps import Step
from lg_context.window.window import Window


class Sizes(NamedTuple):
    """`Summarize`'s options for what stays. A size of None means the default."""

    summary: int | None
    ledger: int | None
    keeps_words: bool


def unread(window: Window, leaving: list[Step]) -> list[BaseMessage]:
    """What is leaving, and whatever left earlier that no summary covers."""
    messages = [m for step in leaving for m in window.messages[step.start : step.end]]
    messages += window.absent(but=window.summarized())
    # With `persist=True` the summary so far is a message too, but it is in the plan already.
    messages = [m for m in messages if mark(m, OURS) not in ("summary", "filler")]
    return sorted(messages, key=lambda message: window.index(message.id))


def is_in_prompt(window: Window, leaving: list[Step]) -> bool:
    """Whether the prompt shows all that a summary must cover, so that its model can write one."""
    if not leaving or window.needs_rebuild or window.plan.get("squeezed"):
        return False
    return not window.absent(but=window.summarized())


def record(window: Window, text: str, read: Iterable[BaseMessage]) -> Derived:
    """A summary of these messages, and of all that the summary so far covers."""
    earlier = window.summary["sources"] if window.summary else []
    ids = dict.fromkeys([*earlier, *(str(message.id) for message in read)])
    made = derive(text, sorted(ids, key=window.index))
    return {**made, "checksum": checksum_of(window, made)}


def checksum_of(window: Window, made: Derived) -> int:
    places = list(map(window.positions.places.__getitem__, made["sources"]))
    messages, hashes = window.messages, window.hashes()
    return checksum([messages[at] for at in places], [hashes[at] for at in places])


def is_current(window: Window, made: Derived, follows: str | None) -> bool:
    """Whether a summary that was begun earlier still follows this window's, from the same texts."""
    old = window.summary and window.summary["lg_context_derived"]
    is_whole = old == follows and not window.needs_rebuild and window.positions.has_sources_of(made)
    return is_whole and checksum_of(window, made) == made.get("checksum")


def logged(
    window: Window, messages: list[BaseMessage], sizes: Sizes, *, keep_written: bool = False
) -> Derived | None:
    """The summary so far, with these messages added to its log.

    With `keep_written`, what a model wrote stays whole, and the log comes after it.
    """
    if not messages:
        return window.summary
    prose, lines = log.split((window.summary and window.summary["text"]) or "")
    if not keep_written:
        prose, lines = "", [*prose.splitlines(), *lines]
    skipped = {m.id for m in messages if sizes.keeps_words and is_request(m)}
    count = window.budget.counter.rough
    tokens = summary.share(window, sizes.summary, is_log=True)
    text = log.written([*lines, *log.entries(messages, skipped)], tokens, count)
    return record(window, "\n\n".join(filter(None, [prose, text])), messages)


def replaced(window: Window, leaving: list[Step], made: Derived | None, sizes: Sizes) -> Window:
    gone, messages = {step.start for step in leaving}, unread(window, leaving)
    staying = [m for step in window.history if step.start not in gone for m in step.shown]
    changes = Plan(summary=made, squeezed=None, attempt=None)
    if sizes.keeps_words:
        # A thread from an earlier release has no words yet, and a rebuild may have lost some.
        afresh = window.needs_rebuild or "words" not in window.plan
        said = [*window.absent(), *messages] if afresh else messages
        changes |= words.updated(window, said, afresh=afresh)
        changes["squeezed_words"] = None
    tokens = ledger.allowance(window, sizes.ledger)
    changes["ledger"] = ledger.updated(window, messages, staying, tokens)
    return window.without(leaving, **changes)
