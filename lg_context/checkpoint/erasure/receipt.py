"""What a call that deletes reports, and how a purge can fail."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import Any

from lg_context.messages.redaction import Redactor
from lg_context.messages.targets import Target

LISTED = 1000
"""A receipt for many threads lists at most so many of anything. Its counts are always whole."""


@dataclass(frozen=True)
class Receipt:
    """What a call erased, or would erase. It holds none of the text."""

    thread_id: str | None = None
    """The thread, if the call was for just one."""
    dry_run: bool = False
    message_ids: tuple[str, ...] = ()
    messages: int = 0
    """Messages erased or redacted, each counted once however many copies it had."""
    derived: int = 0
    """Summaries and other derived records erased."""
    values: int = 0
    """Other values redacted: channels, inputs, interrupts, errors and the like."""
    metadata: int = 0
    """Checkpoints whose metadata was redacted."""
    cache_entries: int = 0
    not_found: tuple[str, ...] = ()
    """The unknown ids that a purge was given, or the keys of a `where` that found no thread."""
    unreached: tuple[str, ...] = ()
    """Addresses of caches that could not be reached, and may still hold the text."""
    reasoning: tuple[str, ...] = ()
    """Ids of the replies that lost their reasoning, because it could have seen what was erased."""
    left_inside: int = 0
    """Matches that were left: inside longer words, or as ids and names of tools and fields."""
    remaining: tuple[str, ...] = ()
    """The places that surely hold the text and could not be edited, such as an attached file."""
    checkpoints: int = 0
    """Checkpoints deleted."""
    threads: int = 0
    """How many threads were changed or deleted."""
    thread_ids: tuple[str, ...] = ()
    searched: int = 0
    """How many threads were looked at."""

    @property
    def complete(self) -> bool:
        """Whether all that was asked for is gone: nothing is unknown, unreached or remaining."""
        return not (self.dry_run or self.unreached or self.not_found or self.remaining)

    @property
    def changes(self) -> bool:
        """Whether there is, or was, anything to erase."""
        counts = self.messages, self.derived, self.values, self.metadata, self.cache_entries
        return any((*counts, self.checkpoints))

    def to_dict(self) -> dict[str, Any]:
        """The fields, and `complete`."""
        return asdict(self) | {"complete": self.complete}

    def to_json(self) -> str:
        """One line of JSON, to keep as a record of the erasure."""
        return json.dumps(self.to_dict())


def of_one_thread(receipt: Receipt, **figures: Any) -> Receipt:
    """The receipt with these figures, and with its thread counted."""
    receipt = replace(receipt, **figures)
    changed = (str(receipt.thread_id),) * receipt.changes
    return replace(receipt, threads=len(changed), thread_ids=changed, searched=1)


def summed(total: Receipt, one: Receipt) -> Receipt:
    """A receipt for many threads, with one more thread's added."""
    remaining = tuple(f"{place} of thread {one.thread_id}" for place in one.remaining)
    changes: dict[str, Any] = {}
    for name, value in (vars(one) | {"remaining": remaining}).items():
        if type(value) is int and value:
            changes[name] = getattr(total, name) + value
        elif type(value) is tuple and value and len(known := getattr(total, name)) < LISTED:
            changes[name] = tuple(dict.fromkeys(known + value))[:LISTED]
    return replace(total, **changes)


def without_text(receipt: Receipt, texts: Collection[Target]) -> Receipt:
    """An id can hold the very text that was purged, as when a thread is named after its user."""
    redact = Redactor(texts).in_receipt
    named: dict[str, Any] = {
        name: tuple(map(redact, value))
        for name, value in vars(receipt).items()
        if type(value) is tuple
    }
    return replace(receipt, **named, thread_id=receipt.thread_id and redact(receipt.thread_id))


class SummarizedError(ValueError):
    """A message to purge was replaced by a summary, which is the thread's only memory of it."""
