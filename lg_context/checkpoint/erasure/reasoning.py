"""Which replies could have seen what a purge erases, and so must lose their reasoning."""

from collections.abc import Collection
from itertools import takewhile
from typing import Any

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.references import Ref
from lg_context.checkpoint.items import Item
from lg_context.checkpoint.thread import History, Thread
from lg_context.messages.reasoning import without_reasoning


def exposed(
    thread: Thread, tainted: Collection[int], history: History | None = None
) -> dict[Item, Any]:
    """Map each reply written after a `tainted` item, one being purged, to its value without
    reasoning. `history` saves reading the thread again, if the caller already has."""
    if not tainted or not thread.row.has_reasoning:
        return {}
    messages = thread.live_messages()
    sealed = {i: plain for i in messages if (plain := without_reasoning(i.value)) is not i.value}
    exposed = _first_appearances(history or thread.read_all(), set(tainted)) if sealed else {}
    # A later version of a reply, or a copy in a pending write, has the reasoning of the first.
    verdicts: dict[Any, bool] = {}
    by_number = {item.number: item for item in sealed}
    for number, verdict in exposed.items():
        if item := by_number.get(number):
            verdicts.setdefault(item.identity, verdict)
    return {
        item: plain
        for item, plain in sealed.items()
        if item.number in tainted or verdicts.get(item.identity, True)
    }


def _first_appearances(history: History, tainted: set[int]) -> dict[int, bool]:
    """For each item, whether a tainted one was in its branch when the item first appeared."""
    found: dict[int, bool] = {}
    longest: dict[int, int] = {}
    # For each checkpoint, whether it, its writes or its ancestors hold a tainted item.
    exposed: dict[str, bool] = {}
    for at, (saved, manifest) in history.items():
        earlier = [Address.parent_of(saved).id, *(saved.metadata.get("parents") or {}).values()]
        inherited = any(exposed.get(id_, False) for id_ in earlier)
        holding = [] if inherited else [ref for ref in manifest.refs() if _holds(ref, tainted)]
        if len(holding) == 1 and fmt.head_of(holding[0]) not in tainted:
            # Messages that come before the first tainted item of a list cannot have seen it.
            for number in takewhile(lambda n: n not in tainted, fmt.expand(*holding[0][1])):
                found.setdefault(number, False)
        for number in fmt.numbers_in(manifest.refs(), longest):
            found.setdefault(number, inherited or bool(holding))
        written = (_holds(ref, tainted) for *_, ref in fmt.refs_of(saved))
        exposed[at.id] = inherited or bool(holding) or any(written)
    for at, (saved, _) in history.items():
        for number in fmt.numbers_in((ref for *_, ref in fmt.refs_of(saved)), longest):
            found.setdefault(number, exposed[at.id])
    return found


def _holds(ref: Ref, tainted: set[int]) -> bool:
    return fmt.head_of(ref) in tainted or any(
        any(map(span.__contains__, tainted)) if len(tainted) < len(span) else tainted & set(span)
        for ranges in fmt.holes_of(ref)
        for span in fmt.spans(ranges)
    )
