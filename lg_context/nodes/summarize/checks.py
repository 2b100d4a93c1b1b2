"""Noticing that a summary's sources were edited."""

from lg_context.provenance import erased
from lg_context.recent import Recent
from lg_context.window.compaction import memory
from lg_context.window.window import Window

_verified = Recent[str, int](10_000)
"""For each summary, a quick hash of its part of the thread when its checksum was last compared."""


def is_edited(window: Window) -> bool:
    """Whether a message has another text than it had when it was summarized."""
    if (record := window.summary) is None or "checksum" not in record:
        return False
    end = window.index(record["sources"][-1]) + 1
    now, name = hash(tuple(window.hashes()[:end])), record["lg_context_derived"]
    if _verified.get(name) != now:
        if memory.checksum_of(window, record) != record["checksum"]:
            return True
        _verified.put(name, now)
    return False


def without_edited(window: Window) -> Window:
    """The window, with a summary and a ledger of edited messages treated as if erased."""
    if not (window.summary and is_edited(window)):
        return window
    return window.edit(
        summary=erased(window.summary), ledger=window.ledger and erased(window.ledger)
    )
