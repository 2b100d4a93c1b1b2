"""Deciding whether removed messages were replaced, as by a summary, and loading the replacement.

New messages replace removed ones if an update puts them before a message that stays. A replaced
message is erased like any other, but its shape names the replacement, which is loaded in its place.
Old checkpoints and other branches thus know as much as the branch that was summarized.
"""

from bisect import bisect_right
from collections.abc import Callable, Hashable
from typing import Any

from lg_context.checkpoint.items import REMOVAL, Item
from lg_context.checkpoint.thread import Thread
from lg_context.messages.fields import role
from lg_context.messages.kinds import is_marked_summary

Replacements = dict[Item, dict[str, Any]]
"""For each replaced message, the numbers and ids of those that replace it."""


def find(thread: Thread, before: list[Item], after: list[Item]) -> Replacements:
    """The messages of `before` that new ones in `after` replaced. Neither list has erased ones."""
    places: dict[Hashable, list[int]] = {}
    for place, item in enumerate(before):
        places.setdefault(thread.identity(item), []).append(place)
    # The messages that survive divide both lists into gaps. What was added in a gap replaces what
    # was removed from it. A gap is numbered by the survivor that ends it.
    added: dict[int, list[Item]] = {}
    waiting: list[Item] = []
    last, known = -1, set(before)
    for item in after:
        own = places.get(thread.identity(item), [])
        if not own or (item not in known and item.key in thread.row.summaries):
            waiting.append(item)  # A summary may keep its id, and is then a new version.
        elif (later := bisect_right(own, last)) < len(own):
            last = own[later]
            added |= {last: waiting} if waiting else {}
            waiting = []
    if summaries := [item for item in waiting if is_summary(item, opens_list=last < 0)]:
        added[last := len(before)] = summaries
    if not added:
        return {}
    new = {thread.identity(item) for items in added.values() for item in items}
    staying = set(map(thread.identity, after)) - new
    ends, additions = sorted(added), [item for items in added.values() for item in items]
    found: Replacements = {}
    for place, item in enumerate(before[:last]):
        if thread.identity(item) not in staying:
            end = ends[min(bisect_right(ends, place), len(ends) - 1)]
            # A summary replaces the messages of all gaps, as it may come after a pinned message.
            by = (i for i in additions if i in added[end] or is_summary(i, opens_list=False))
            found[item] = {"by": [[each.number, each.key] for each in by]}
    # A summary that is only edited replaces nothing.
    return found if any(thread.identity(item) not in new for item in found) else {}


def is_summary(item: Item, *, opens_list: bool) -> bool:
    """Whether a new message at a list's end is a summary, and not just the next thing said."""
    return is_marked_summary(item.value) or (opens_list and role(item.value) == "system")


def standing_for(thread: Thread, erased: Item) -> list[Item]:
    """The live messages that are loaded in an erased one's place.

    A replacement may have been replaced in turn, thousands of times, so this does not recurse.
    """
    known, stack = thread.cache.replacements, [erased]
    waiting: dict[int, list[Item]] = {}
    while stack:
        item = stack[-1]
        if item.number in known:
            stack.pop()
        elif item.number not in waiting:
            waiting[item.number] = by = _replacers(thread, item)
            stack += [each for each in by if each.shape is not None and each.number not in waiting]
        else:
            chains = (known.get(i.number, []) if i.shape else [i] for i in waiting[item.number])
            known[item.number] = list(dict.fromkeys(live for chain in chains for live in chain))
    return known[erased.number]


def _replacers(thread: Thread, erased: Item) -> list[Item]:
    found = []
    for number, key in (erased.shape or {}).get("by", ()):
        same = [thread.cache.items[number]] if number in thread.cache.items else []
        same = same or thread.existing([number])
        if not same and key:  # A thread's items get new numbers each time that it is converted.
            same = thread.loaded([i for i in thread.with_keys([key]) if i.kind != REMOVAL][-1:])
        found += same
    return found


def as_read(thread: Thread, items: list[Item], has_seen: Callable[[int], bool]) -> list[Item]:
    """The list as a writer read it: with only the replacements from erasures that it has seen."""
    unseen = {name for name, erasure in thread.row.summaries.items() if not has_seen(erasure)}
    whole = inserted(thread, items)
    return [i for i in whole if i.shape or str(i.name) not in unseen] if unseen else whole


def inserted(thread: Thread, items: list[Item]) -> list[Item]:
    """The list with each replacement before the last of the messages that it replaced."""
    replaced = [(at, item) for at, item in enumerate(items) if item.shape and "by" in item.shape]
    if not replaced:
        return items
    present = {thread.identity(item) for item in items if item.is_live_message}
    places = {
        name: (at, live)
        for at, item in replaced
        for live in standing_for(thread, item)
        if (name := thread.identity(live)) not in present
    }
    before: dict[int, list[Item]] = {}
    for at, live in places.values():
        before.setdefault(at, []).append(live)
    return [each for at, item in enumerate(items) for each in (*before.get(at, ()), item)]
