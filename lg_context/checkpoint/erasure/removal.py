"""Deciding what counts as removed: a message that a watched channel held in a checkpoint's parent,
and that the checkpoint holds nowhere."""

import logging
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

from langgraph.graph.message import REMOVE_ALL_MESSAGES

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.references import Ref, Runs, Written
from lg_context.checkpoint.erasure import purge as erasure
from lg_context.checkpoint.items import MESSAGES, REMOVAL, Item
from lg_context.checkpoint.thread import Thread
from lg_context.values import parts

logger = logging.getLogger("lg_context")

Holdings = dict[str, list[Runs]]
OVERWRITE = "__overwrite__"


def is_overwrite(value: Any) -> bool:
    fields = parts(value)
    return OVERWRITE in fields or (
        isinstance(type_ := fields.get("type"), str) and type_ == OVERWRITE
    )


def removes(thread: Thread, ref: Ref) -> bool:
    return any(item.kind == REMOVAL for item in thread.load(fmt.expand(*fmt.holes_of(ref))))


def apply(thread: Thread, held: list[Runs], writes: Iterable[Ref]) -> Runs:
    """What a channel holds after these writes, if its reducer works as `add_messages` does."""

    def slot(item: Item) -> Hashable:
        return item.key or object()

    items = {slot(item): item for item in thread.messages_in(held)}
    for ref in writes:
        if is_overwrite(thread.template(ref)):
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


def dropped(
    thread: Thread, before: Holdings, after: Holdings, watched: Collection[str]
) -> list[Item]:
    """The versions of messages that left watched channels, or a channel that was waited for."""
    found: dict[int, Item] = {}
    for channel, holes in before.items():
        # A channel that is missing altogether belongs to another graph, and has lost nothing.
        is_watched = channel in watched and channel in after
        now = after.get(channel, [])
        if not (is_watched or thread.state.held) or holes == now:
            continue
        if len(holes) == len(now) == 1 and fmt.starts_with(now[0], holes[0]):
            continue
        for item in thread.load(sorted(set(fmt.expand(*holes)).difference(fmt.expand(*now)))):
            if item.is_live_message and (is_watched or name(item) in thread.state.held):
                found[item.number] = item
    return list(found.values())


def name(item: Item) -> str | int:
    return item.key or item.number


def holders(thread: Thread, holdings: Holdings) -> dict[Hashable, dict[str, Item]]:
    """For each message, the channels that hold it and the version that each holds."""
    found: dict[Hashable, dict[str, Item]] = {}
    for channel, holes in holdings.items():
        for item in thread.messages_in(holes):
            if item.shape is None:
                found.setdefault(item.identity, {})[channel] = item
    return found


def ancestors_hold(thread: Thread, parents: Mapping[str, str]) -> tuple[set[Hashable], bool]:
    """What the graphs around a subgraph hold, and whether all their checkpoints have arrived."""
    manifests = [thread.manifest(ns, id_) for ns, id_ in parents.items()]
    held = {key for m in manifests if m for key in holders(thread, m.holdings())}
    return held, all(manifests)


def erase_dropped(
    thread: Thread,
    at: Address,
    items: list[Item],
    after: Holdings,
    parents: Mapping[str, str],
    *,
    superseded: bool,
) -> None:
    """Erase those of the items, dropped at this checkpoint, that are no longer live state."""
    if not items:
        return
    state, held = thread.state, holders(thread, after)
    outside, known = ancestors_hold(thread, parents) if at.ns else (set(), True)
    items = [item for item in items if item.identity not in outside]
    gone = [item for item in items if item.identity not in held]
    edits = []
    for item in items:
        versions = held.get(item.identity, {})
        if item not in versions.values():
            edits += list(versions.values())[:1]
        elif name(item) not in state.held:
            state.held.append(name(item))
            if channels := [channel for channel in versions if not channel.startswith("__")]:
                logger.warning(
                    "Message %r of thread %r was removed, but is not erased while channel %r "
                    "holds it. Clear that channel, or call purge().",
                    *(name(item), thread.id, channels[0]),
                )
    if not known:
        state.undecided.append([at.id, dict(parents), [item.number for item in gone]])
        return
    live = {item.number for versions in held.values() for item in versions.values()}
    if gone or (superseded and edits):
        state.fence = max(state.fence, at.id)
        live |= written_since(thread, at)
        if manifest := thread.manifest(at.ns, at.id):
            live.update(filter(None, map(fmt.head_of, manifest.refs())))
    if gone:
        erasure.erase(thread, gone, live)
    if superseded and edits:
        erasure.supersede(thread, edits, live)


def written_since(thread: Thread, at: Address) -> set[int]:
    """Writes can arrive before their checkpoint, and may add a removed message again."""
    writes = [thread.gate.loads_typed((w.type, w.blob)) for w in thread.tx.writes(thread.id, at)]
    return fmt.numbers_in(write.ref for write in writes if isinstance(write, Written))


def decide(thread: Thread, at: Address, after: Holdings) -> None:
    """At a root checkpoint, settle what subgraphs dropped before it."""
    waiting, thread.state.undecided = thread.state.undecided, []
    for entry in waiting:
        dropped_at, parents, numbers = entry
        outside, known = ancestors_hold(thread, parents)
        if not known and at.id < dropped_at:
            thread.state.undecided.append(entry)
            continue
        outside |= holders(thread, after).keys()
        stored = [i for n in numbers for i in thread.select("number = ?", [n], bodies=True)]
        gone = [item for item in stored if item.is_live_message and item.identity not in outside]
        erase_dropped(thread, at._replace(id=dropped_at), gone, after, {}, superseded=False)
