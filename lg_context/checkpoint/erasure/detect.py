"""Deciding which messages a step has removed.

A message is removed if a watched channel held it in a checkpoint's parent, and no channel of the
checkpoint holds it.
"""

import logging
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from langgraph.graph.message import REMOVE_ALL_MESSAGES

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.messages import content_key
from lg_context.checkpoint.codec.references import Holdings, Manifest, Ranges, Ref
from lg_context.checkpoint.erasure import erase, replacement
from lg_context.checkpoint.items import MESSAGES, REMOVAL, Item
from lg_context.checkpoint.thread import Thread
from lg_context.upstream.channels import (
    PREVIOUS,
    START,
    has_own_memory,
    is_internal,
    is_overwrite,
    is_within,
)
from lg_context.values import parts

logger = logging.getLogger("lg_context")


@dataclass
class Change:
    before: Holdings
    after: Holdings
    written: Holdings = field(default_factory=dict)
    """The messages that the step wrote to each DeltaChannel, even if it then removed them."""
    has_seen: Callable[[int], bool] = lambda erasure: True
    """Given an erasure's number, whether the step's writer read the thread after it."""


def removes(thread: Thread, ref: Ref) -> bool:
    return any(item.kind == REMOVAL for item in thread.load(fmt.expand(*fmt.holes_of(ref))))


def empties(thread: Thread, ref: Ref) -> bool:
    """Whether a write first clears its channel."""
    keys = (item.key for item in thread.load(fmt.expand(*fmt.holes_of(ref))))
    return is_overwrite(parts(thread.template(ref))) or REMOVE_ALL_MESSAGES in keys


def touched(thread: Thread, writes: Iterable[Ref]) -> list[Ranges]:
    """The messages that these writes add or remove, even if another run added them."""
    holes = fmt.holes_in(writes)
    keys = {item.key for item in thread.load(fmt.expand(*holes)) if item.kind == REMOVAL}
    named = thread.with_keys([key for key in keys if key]) if keys else []
    return [*holes, fmt.compress(item.number for item in _live(named))]


def apply(
    thread: Thread, held: list[Ranges], writes: Iterable[Ref], has_seen: Callable[[int], bool]
) -> Ranges:
    """What a channel holds after these writes, if its reducer works as `add_messages` does."""

    def slot(item: Item) -> Hashable:
        return item.key or object()

    start = replacement.as_read(thread, thread.messages_in(held), has_seen)
    items = {slot(item): item for item in start}
    for ref in writes:
        if is_overwrite(parts(thread.template(ref))):
            items = {}
        leaving = set()
        for item in thread.load(fmt.expand(*fmt.holes_of(ref))):
            if item.kind in MESSAGES:
                items[slot(item)] = item
                leaving.discard(item.key)
            elif item.key == REMOVE_ALL_MESSAGES:
                items = {}
            elif item.kind == REMOVAL:
                leaving.add(item.key)
        for key in leaving:
            items.pop(key, None)
    return fmt.compress(item.number for item in items.values())


def learn_traits(thread: Thread, parent: Manifest, child: Manifest) -> None:
    """Record whether a reducer changes ids, and whether a functional workflow saves a chat."""
    row, before, after = thread.row, parent.holdings(), child.holdings()
    given = thread.load(fmt.expand(*before.get(START, ())))
    holes = [ranges for held in after.values() for ranges in held]
    last = next((item for item in reversed(given) if item.key and item.is_live_message), None)
    # Only the very next checkpoint shows what the reducer made of this input.
    is_applied = child.step == parent.step + 1 and START not in child.values
    if last and is_applied and not row.by_content and not fmt.includes(holes, last.number):
        held = _live(thread.messages_in(holes))
        old = set(fmt.expand(*(ranges for some in before.values() for ranges in some)))
        twins = (
            i
            for i in held
            if i.number not in old and content_key(i.value) == content_key(last.value)
        )
        row.notice(lost_ids=all(item.key != last.key for item in held) and any(twins))
    if PREVIOUS not in row.watched and before.get(PREVIOUS) not in (None, after.get(PREVIOUS)):
        carried = set(fmt.expand(*before[PREVIOUS])) & set(fmt.expand(*after.get(PREVIOUS, ())))
        if carried or any(item.kind == REMOVAL for item in given):
            row.watch([PREVIOUS])


def _live(items: Iterable[Item]) -> list[Item]:
    return [item for item in items if item.is_live_message]


def dropped(thread: Thread, change: Change, watched: Collection[str]) -> list[Item]:
    """The messages that left a watched channel, or another channel that delayed their erasure.

    Their replacements are noted in the thread's row, for when they are erased.
    """
    row, found = thread.row, list[Item]()
    for channel in change.before.keys() | change.written.keys():
        # A missing channel is no removal: it means that another graph wrote this checkpoint.
        is_watched = channel in watched and channel in change.after
        holes, now = change.before.get(channel, []), change.after.get(channel, [])
        written = fmt.expand(*change.written.get(channel, ()))
        if not (is_watched or row.held) or (holes == now and not written):
            continue
        has_grown = len(holes) == len(now) == 1 and fmt.starts_with(now[0], holes[0])
        if has_grown and all(fmt.includes(now, number) for number in written):
            continue
        old = _live(replacement.as_read(thread, thread.messages_in(holes), change.has_seen))
        new = _live(thread.messages_in(now))
        staying = set(new)
        left = [item for item in (*old, *_live(thread.load(written))) if item not in staying]
        if not is_watched:
            found += [item for item in left if item.name in row.held]
        elif left:
            found += left
            _notice_lost_ids(thread, left, staying.difference(old))
            replaced = replacement.find(thread, old, new)
            for item in (*left, *replaced):
                row.expect_replacement(item.name, replaced.get(item))
    return list(dict.fromkeys(found))


def _notice_lost_ids(thread: Thread, left: list[Item], gained: Collection[Item]) -> None:
    """Record that the reducer changes ids, if a message came back with its id added or dropped."""
    if not all(item.key for item in (*left, *gained)):
        twins = {(bool(item.key), content_key(item.value)) for item in gained}
        thread.row.notice(lost_ids=any((not i.key, content_key(i.value)) in twins for i in left))


def channels_holding(thread: Thread, holdings: Holdings) -> dict[Hashable, dict[str, Item]]:
    """For each message, the channels that hold it and the version that each holds."""
    found: dict[Hashable, dict[str, Item]] = {}
    for channel, holes in holdings.items():
        for item in thread.messages_in(holes):
            if item.shape is None:
                found.setdefault(thread.identity(item), {})[channel] = item
    return found


def ancestors_hold(thread: Thread, parents: Mapping[str, str]) -> tuple[set[Hashable], bool]:
    """The messages that enclosing graphs hold, and whether all their checkpoints have arrived."""
    manifests = [thread.manifest(ns, id_) for ns, id_ in parents.items()]
    held = {key for m in manifests if m for key in channels_holding(thread, m.holdings())}
    return held, all(manifests)


def siblings_hold(thread: Thread, at: Address, parents: Mapping[str, str]) -> set[Hashable]:
    """The messages of other subgraphs that have their own memory or are running in this step."""
    heads = [
        head
        for head in thread.tx.heads(thread.id)
        if head.ns and not is_within(head.ns, at.ns)
        if has_own_memory(head.ns)
        or (head.id > parents.get("", "") and _is_unfinished(thread, head))
    ]
    return {
        name
        for head in heads
        for name in channels_holding(thread, thread.held_at(head.ns, head.id))
    }


def _is_unfinished(thread: Thread, at: Address) -> bool:
    manifest = thread.manifest(at.ns, at.id)
    return manifest is not None and manifest.goes_on


def erase_dropped(
    thread: Thread,
    at: Address,
    items: list[Item],
    after: Holdings,
    parents: Mapping[str, str],
    spare: Collection[int] = (),
    superseded: bool = False,
) -> None:
    """Erase the `items` dropped at checkpoint `at`, unless a channel or graph still holds them."""
    row, held = thread.row, channels_holding(thread, after)
    outside, known = ancestors_hold(thread, parents) if at.ns else (set(), True)
    outside |= siblings_hold(thread, at, parents) if at.ns else set()
    gone, edits = [], []
    for item in items:
        versions = held.get(name := thread.identity(item), {})
        if name in outside:
            row.expect_replacement(item.name, None)
        elif item in versions.values():
            _hold(thread, item, versions)
        elif not versions or str(item.name) in row.replaced:
            gone.append(item)
        else:
            edits.append(next(iter(versions.values())))
    if not known:
        row.postpone(at.id, parents, [item.number for item in gone])
        return
    if not gone and not (superseded and edits):
        return
    row.raise_fence(at.id)
    live = {item.number for versions in held.values() for item in versions.values()}.union(spare)
    if manifest := thread.manifest(at.ns, at.id):
        live.update(filter(None, map(fmt.head_of, manifest.refs())))
    if gone:
        erase.erase(thread, gone, live)
    if superseded and edits:
        erase.supersede(thread, edits, live)


def _hold(thread: Thread, item: Item, channels: Collection[str]) -> None:
    if item.name not in thread.row.held:
        thread.row.hold(item.name)
        if named := [channel for channel in channels if not is_internal(channel)]:
            logger.warning(
                "Message %r of thread %r was removed, but is not erased while channel %r "
                "holds it. Clear that channel, or call purge().",
                *(item.name, thread.id, named[0]),
            )


def decide(thread: Thread, at: Address, after: Holdings) -> None:
    """Erase what subgraphs dropped earlier, unless the root graph's checkpoint `at` holds it."""
    for dropped_at, parents, numbers in thread.row.take_undecided():
        outside, known = ancestors_hold(thread, parents)
        if not known and at.id < dropped_at:
            thread.row.postpone(dropped_at, parents, numbers)
            continue
        outside |= channels_holding(thread, after).keys()
        stored = _live(thread.existing(numbers))
        gone = [item for item in stored if thread.identity(item) not in outside]
        for item in set(stored).difference(gone):
            thread.row.expect_replacement(item.name, None)
        erase_dropped(thread, at._replace(id=dropped_at), gone, after, {})
