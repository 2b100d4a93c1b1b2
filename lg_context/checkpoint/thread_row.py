"""A thread's row in `lg_context_threads`. It holds ids, names and counters, and never text.

Only this module changes it. The fields' names are part of the stored format.
"""

import copy
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from lg_context.checkpoint.codec.references import LANES, VERSION, check_version

WRITERS = 8
"""How many workers the row remembers. If more take turns, each must reread the thread."""
SUMMARIES = LENGTHS = 16
"""Entries kept in `summaries` and `redacted_lengths`. Few runs outlast this many erasures."""

Name = str | int
"""A message's id, or its item's number if it has none."""


@dataclass
class ThreadRow:
    version: int = VERSION
    counts: list[int] = field(default_factory=lambda: [0] * LANES)
    """How many item numbers have been given out in each series (see `LANES`)."""
    converted: bool = False
    """Whether none of the thread's checkpoints is in the stock saver's format."""
    linked: bool = True
    """Whether all checkpoints have their links. Missing ones are added at the first erasure."""
    holders: list[str] = field(default_factory=list)
    """The addresses of the response caches that have entries made from the thread."""

    born: str = field(default_factory=lambda: uuid4().hex[:12])
    """Tells this thread from one of the same id that was deleted, whose runs may still go on."""
    dated: bool = False
    """Whether each message whose first checkpoint was deleted has a record of its age."""

    # `epoch` and `writers` tell a process whether its `ThreadCache` is still valid.
    epoch: str = field(default_factory=lambda: uuid4().hex)
    """A random value that changes whenever a stored item is changed or deleted."""
    writers: dict[str, int] = field(default_factory=dict)
    """The workers that last added items, each with the thread's item count at that time."""

    # The next fields record what has been observed of the thread's messages.
    watched: list[str] = field(default_factory=list)
    """The channels that were seen to hold a conversation, besides those in the options."""
    by_content: bool = False
    """Whether a reducer drops or changes ids, so that only its content identifies a message."""
    has_reasoning: bool = False
    has_sources: bool = False
    """Whether any raw input, write or resume value is linked as a possible copy of a message."""
    summaries: dict[str, int] = field(default_factory=dict)
    """The ids of the latest replacements, each with the number of the erasure that it caused."""

    # The next fields track removed messages that cannot be erased yet.
    held: list[Name] = field(default_factory=list)
    """Messages that were removed while another channel held them."""
    undecided: list[Any] = field(default_factory=list)
    """Removals in subgraphs, waiting for the enclosing graphs' checkpoints to arrive."""
    replaced: dict[str, Any] = field(default_factory=dict)
    """The replacement of each removed message that has one, until the message is erased."""

    # The remaining fields keep a run in flight from storing again what was erased.
    erasures: int = 0
    """How many transactions have erased something. Each erasure is known by its number."""
    last_purge: int = 0
    last_redaction: int = 0
    last_supersession: int = 0
    """The numbers of the latest purge, text purge and `erase_superseded` erasure."""
    redacted_lengths: list[int] = field(default_factory=list)
    fence: str = ""
    """A checkpoint id. A writer that builds on an older one may have missed the last erasure."""

    @classmethod
    def parse(cls, stored: str | None) -> "ThreadRow":
        fields = json.loads(stored) if stored else {}
        check_version(version := fields.pop("version", VERSION))
        if version == 1:
            fence = max(fields["fence"], fields.pop("purged_at") or "")
            fields |= {"fence": fence, "linked": False, "has_reasoning": True}
        if stored:
            fields.setdefault("born", "earlier")
        return cls(**fields)

    def dump(self) -> str:
        return json.dumps(vars(self), separators=(",", ":"))

    def copy_from(self, source: "ThreadRow") -> None:
        vars(self).update(copy.deepcopy(vars(source)), epoch=self.epoch, holders=self.holders)

    def next_number(self, lane: int, worker: str) -> int:
        self.counts[lane] += 1
        _keep_last(self.writers, worker, sum(self.counts), WRITERS)
        return self.counts[lane] * LANES + lane

    def new_epoch(self) -> str:
        self.epoch = uuid4().hex
        return self.epoch

    def set_converted(self, converted: bool) -> None:
        self.converted = converted

    def set_dated(self) -> None:
        self.dated = True

    def set_linked(self, linked: bool) -> None:
        self.linked = linked

    def note_export(self) -> None:
        self.converted, self.undecided = False, []

    def add_cache(self, address: str) -> None:
        self.holders += [address] * (address not in self.holders)

    def watch(self, channels: Iterable[str]) -> None:
        self.watched += channels

    def notice(
        self, *, lost_ids: bool = False, reasoning: bool = False, source: bool = False
    ) -> None:
        """Record traits seen in a message. Once set, a trait stays set for the thread."""
        self.by_content |= lost_ids
        self.has_reasoning |= reasoning
        self.has_sources |= source

    def hold(self, name: Name) -> None:
        self.held.append(name)

    def release(self, names: Collection[Name]) -> None:
        self.held = [name for name in self.held if name not in names]

    def postpone(self, checkpoint_id: str, parents: Mapping[str, str], numbers: list[int]) -> None:
        self.undecided += [[checkpoint_id, dict(parents), numbers]] if numbers else []

    def take_undecided(self) -> list[Any]:
        waiting, self.undecided = self.undecided, []
        return waiting

    def expect_replacement(self, name: Name, replacement: Any) -> None:
        """Set the replacement to load once this message is erased. None clears it."""
        self.replaced.pop(str(name), None)
        self.replaced |= {str(name): replacement} if replacement else {}

    def expect_no_replacements(self) -> None:
        self.replaced = {}

    def take_replacement(self, name: Name) -> dict[str, Any]:
        """Remove and return a message's replacement, noting that this erasure introduces it."""
        replacement: dict[str, Any] = self.replaced.pop(str(name), {})
        for number, key in replacement.get("by", ()):
            _keep_last(self.summaries, str(key or number), self.erasures + 1, SUMMARIES)
        return replacement

    def raise_fence(self, checkpoint_id: str) -> None:
        self.fence = max(self.fence, checkpoint_id)

    def note_purge(self) -> None:
        self.last_purge = self.erasures + 1

    def note_redaction(self, lengths: Iterable[int]) -> None:
        self.last_purge = self.last_redaction = self.erasures + 1
        self.redacted_lengths = [*self.redacted_lengths, *sorted(lengths)][-LENGTHS:]

    def note_supersession(self) -> None:
        self.last_supersession = self.erasures + 1

    def count_erasure(self) -> None:
        self.erasures += 1


def _keep_last(latest: dict[str, int], key: str, value: int, limit: int) -> None:
    latest.pop(key, None)
    latest[key] = value
    if len(latest) > limit:
        del latest[next(iter(latest))]
