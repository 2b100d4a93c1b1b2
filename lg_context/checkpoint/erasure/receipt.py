"""What a purge reports, and how it can fail."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Receipt:
    """What a purge erased, or would erase. It holds none of the text."""

    thread_id: str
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
    """The ids of messages that the thread never held, or the thread's id if it is unknown."""
    unreached: tuple[str, ...] = ()
    """Addresses of caches that could not be reached, and may still hold the text."""
    reasoning: tuple[str, ...] = ()
    """Ids of the replies that lost their reasoning, because it could have seen what was erased."""
    left_inside: int = 0
    """Matches that were left: inside longer words, or as ids and names of tools and fields."""
    remaining: tuple[str, ...] = ()
    """The places that surely hold the text and cannot be edited, such as an attached file."""

    @property
    def complete(self) -> bool:
        return not (self.dry_run or self.unreached or self.not_found or self.remaining)


class SummarizedError(ValueError):
    """A message to purge was replaced by a summary, which is the thread's only memory of it."""
