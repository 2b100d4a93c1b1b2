"""A thread's row in `lg_context_threads`. It holds ids, names and counters, and never text."""

import json
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from lg_context.checkpoint.codec.references import LANES, VERSION, check_version


@dataclass
class ThreadRecord:
    version: int = VERSION
    counts: list[int] = field(default_factory=lambda: [0] * LANES)
    """How many items each lane has had."""
    converted: bool = False
    """Whether none of the thread's rows is in the stock format."""
    linked: bool = True
    """Whether all checkpoints have their links. Older ones get them at the first erasure."""
    holders: list[str] = field(default_factory=list)
    """The addresses of the response caches that hold something of the thread."""

    # What tells a process whether its cache of the thread is still true.

    epoch: str = field(default_factory=lambda: uuid4().hex)
    """Changes whenever a stored item does."""
    writers: dict[str, int] = field(default_factory=dict)
    """The caches that added items last, and the thread's size then. A restore takes these back."""

    # What the thread's messages are like.

    watched: list[str] = field(default_factory=list)
    """The channels that were seen to hold a conversation, besides those in the options."""
    by_content: bool = False
    """Whether a reducer drops or changes ids, so that only its content identifies a message."""
    has_reasoning: bool = False
    has_sources: bool = False
    """Whether any message may have been made from a raw input, write or resume value."""
    summaries: dict[str, int] = field(default_factory=dict)
    """The latest messages that replaced others, each with the number of that erasure."""

    # Removals that are not yet erased.

    held: list[str | int] = field(default_factory=list)
    """Messages that were removed while another channel held them."""
    undecided: list[Any] = field(default_factory=list)
    """What subgraphs dropped before their parents' checkpoints had arrived."""
    replaced: dict[str, Any] = field(default_factory=dict)
    """What is to stand in the place of those of them that were replaced."""

    # What keeps a run in flight from storing again what was erased.

    erasures: int = 0
    """How many transactions have erased something. Each erasure is known by its number."""
    last_purge: int = 0
    last_redaction: int = 0
    last_supersession: int = 0
    """The latest erasures that edited messages in place: any purge, one of a text, and an edit."""
    redacted_lengths: list[int] = field(default_factory=list)
    fence: str = ""
    """What is written under an older checkpoint than this may predate an erasure."""

    @classmethod
    def parse(cls, stored: str | None) -> "ThreadRecord":
        fields = json.loads(stored) if stored else {}
        check_version(version := fields.pop("version", VERSION))
        if version == 1:
            fence = max(fields["fence"], fields.pop("purged_at") or "")
            fields |= {"fence": fence, "linked": False, "has_reasoning": True}
        return cls(**fields)

    def dump(self) -> str:
        return json.dumps(vars(self), separators=(",", ":"))
