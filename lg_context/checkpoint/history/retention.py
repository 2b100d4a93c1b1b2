"""Deleting checkpoints, and the items that nothing refers to any more."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from typing import Any

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.codec import derived
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.references import Ref, written_at
from lg_context.checkpoint.erasure import erase, replacement
from lg_context.checkpoint.erasure.receipt import Receipt
from lg_context.checkpoint.history import ages
from lg_context.checkpoint.items import DERIVED, LINK, MESSAGES, Item
from lg_context.checkpoint.thread import History, Thread
from lg_context.messages.fields import field, is_message
from lg_context.provenance import VECTORS
from lg_context.values import walk


def survey(thread: Thread, keep_last: int | None, cutoff: datetime | None) -> tuple[bool, bool]:
    """Whether some of a thread's checkpoints may be outdated, and whether all are."""
    addresses = thread.tx.find(thread.config)
    ends = [thread.get(at.ns, at.id) for at in addresses[:1] + addresses[-1:]] if cutoff else []
    old = [written_at(saved) < cutoff for saved in ends if saved and cutoff]
    count = len(addresses)
    return any(old) or count > (keep_last or count), bool(old) and all(old)


def outdated(saved: History, keep_last: int | None, cutoff: datetime | None) -> set[Address]:
    """The checkpoints to delete. A subgraph call's are deleted with the one that made the call."""
    kept: dict[str, list[Address]] = {}
    for at, (checkpoint, _) in reversed(saved.items()):
        newer = kept.setdefault(at.ns, [])
        within = len(newer) < (keep_last or len(saved))
        # A batch of vectors is no earlier state. It goes with its messages.
        if (
            not newer
            or at.ns.startswith(VECTORS)
            or (within and (cutoff is None or written_at(checkpoint) >= cutoff))
        ):
            newer.append(at)
    oldest_root = kept[""][-1].id if "" in kept else ""
    keep = set()
    for ns, addresses in kept.items():
        caller = (saved[addresses[0]][0].metadata.get("parents") or {}).get("")
        if not (":" in ns and caller and caller < oldest_root):
            keep.update(addresses)
    return saved.keys() - keep - replayed(saved, keep)


def replayed(saved: History, kept: Collection[Address]) -> set[Address]:
    """The ancestors from which these checkpoints rebuild their DeltaChannels."""
    needed: set[tuple[Address, str]] = set()
    for start in kept:
        for channel in saved[start][1].deltas:
            at = Address.parent_of(saved[start][0])
            while at in saved and (at, channel) not in needed:
                needed.add((at, channel))
                if channel in saved[at][1].values:
                    break
                at = Address.parent_of(saved[at][0])
    return {at for at, _ in needed}


def prune(
    thread: Thread,
    keep_last: int | None,
    cutoff: datetime | None = None,
    *,
    thorough: bool = True,
    dry_run: bool = False,
) -> int:
    saved = thread.read_all()
    doomed = outdated(saved, keep_last, cutoff)
    if not dry_run and (doomed or thorough):
        delete(thread, saved, doomed, thorough=thorough)
    return len(doomed)


def delete_runs(thread: Thread, doomed: set[Address]) -> None:
    saved = thread.read_all()
    if doomed & replayed(saved, saved.keys() - doomed):
        raise ValueError(
            f"Later checkpoints of thread {thread.id!r} rebuild a DeltaChannel from these runs. "
            "Delete the later runs too, or use purge() for the runs' messages."
        )
    delete(thread, saved, doomed, thorough=True)


def delete(thread: Thread, saved: History, doomed: set[Address], *, thorough: bool) -> None:
    """Delete checkpoints and the items that only they used, or if `thorough`, all unused items."""
    oldest = {at.ns: at.id for at in reversed(saved) if at not in doomed}
    refs: dict[Address, list[Ref]] = {at: manifest.refs() for at, (_, manifest) in saved.items()}
    for write, ref in thread.with_refs(thread.tx.writes(thread.id)):
        refs.setdefault(Address(thread.id, write.ns, write.checkpoint_id), []).append(ref)
    # A write can arrive after its checkpoint was pruned.
    doomed = doomed | {at for at in refs if at not in saved and at.id < oldest.get(at.ns, "")}
    if doomed:
        ages.keep(thread, saved, doomed)
    thread.tx.delete(doomed)
    for at in doomed:
        thread.cache.manifests.pop((at.ns, at.id), None)
    used = fmt.numbers_in(ref for at in refs.keys() - doomed for ref in refs[at])
    if thorough:
        items = thread.select("shape IS NULL")
        kept = [record for record in derived.live(thread) if record.number in used]
        used.update(*map(derived.blocks_of, kept))
    else:
        items = thread.load(
            list(fmt.numbers_in(r for at in doomed for r in refs.get(at, ())) - used)
        )
    garbage = [item for item in items if item.number not in used and item.shape is None]
    if any(item.kind in MESSAGES for item in garbage):
        garbage = list(set(garbage) - replacements_in(thread, used))
    thread.delete(garbage)
    if garbage and (links := thread.select("kind = ?", [LINK])):
        numbers = {item.number for item in garbage}
        thread.delete([link for link in links if numbers.issuperset((link.shape or {})["items"])])
    if keys := {item.key or "" for item in garbage if item.kind in MESSAGES}:
        gone = keys - {item.key for item in thread.with_keys(keys) if item.is_live_message}
        erase.rewrite(thread, {}, derived.made_from(thread, gone) if gone else (), gone)
    elif garbage and thorough:
        thread.note_erasure()


def replacements_in(thread: Thread, numbers: Collection[int]) -> set[Item]:
    """The messages that are read in the place of erased ones among these items."""
    erased = (item for item in thread.select("shape IS NOT NULL") if item.number in numbers)
    return {live for item in erased for live in replacement.standing_for(thread, item)}


def is_abandoned(thread: Thread) -> bool:
    in_use = thread.tx.exists(thread.id) or thread.tx.writes(thread.id)
    return not in_use and not thread.tx.shared_threads([thread.id]) and any(thread.row.counts)


def contents(thread: Thread) -> Receipt:
    """What deleting the thread erases. Of a stock thread, only the latest messages are counted."""
    count = len(thread.tx.find(thread.config))
    items = thread.select("kind IN ('message', 'summary', 'derived') AND shape IS NULL")
    # An input with no id is also stored as the message that is made from it.
    names: set[Any] = {i.key for i in items if i.key and i.kind in MESSAGES}
    names = names or {item.number for item in items if item.kind in MESSAGES}
    if not thread.row.converted:
        # A thread that cannot be read, as for want of its key, must still be deleted.
        with suppress(Exception), thread.verbatim():
            heads = (thread.get(at.ns, at.id) for at in thread.tx.heads(thread.id))
            values = [saved.checkpoint["channel_values"] for saved in heads if saved]
            names |= {field(part, "id") or id(part) for part in walk(values) if is_message(part)}
    records = sum(item.kind == DERIVED for item in items)
    return Receipt(thread.id, messages=len(names), derived=records, checkpoints=count)


def delete_thread(thread: Thread) -> None:
    tx = thread.tx
    thread.rewritten = not thread.is_converted() and tx.exists(thread.id)
    tx.wipe("thread_id = ?", [thread.id])
    for table in ("lg_context_items", "lg_context_threads"):
        tx.run(f"DELETE FROM {table} WHERE thread_id = ?", [thread.id])
    tx.saver.delete_thread(thread.id)
    thread.deleted = True
    thread.note_erasure()
