"""Deleting checkpoints, and the items that nothing refers to any more."""

from collections.abc import Collection
from datetime import datetime

from langgraph.checkpoint.base import CheckpointTuple

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.codec import derived
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.references import Ref
from lg_context.checkpoint.erasure import replacement
from lg_context.checkpoint.items import LINK, MESSAGES, Item
from lg_context.checkpoint.thread import History, Thread


def written_at(saved: CheckpointTuple) -> datetime:
    manifest = fmt.manifest_of(saved)
    return datetime.fromisoformat((manifest.checkpoint if manifest else saved.checkpoint)["ts"])


def ages(thread: Thread, keep_last: int | None, cutoff: datetime | None) -> tuple[int, bool, bool]:
    """How many checkpoints a thread has, whether some may be outdated, and whether all are."""
    addresses = thread.tx.find(thread.config)
    ends = [thread.get(at.ns, at.id) for at in addresses[:1] + addresses[-1:]] if cutoff else []
    old = [written_at(saved) < cutoff for saved in ends if saved and cutoff]
    count = len(addresses)
    return count, any(old) or count > (keep_last or count), bool(old) and all(old)


def outdated(saved: History, keep_last: int | None, cutoff: datetime | None) -> set[Address]:
    """The checkpoints to delete. A subgraph call's are deleted with the one that made the call."""
    kept: dict[str, list[Address]] = {}
    for at, (checkpoint, _) in reversed(saved.items()):
        newer = kept.setdefault(at.ns, [])
        within = len(newer) < (keep_last or len(saved))
        if not newer or (within and (cutoff is None or written_at(checkpoint) >= cutoff)):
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
        thread.note_erasure(keys - {i.key for i in thread.with_keys(keys) if i.is_live_message})
    elif garbage and thorough:
        thread.note_erasure()


def replacements_in(thread: Thread, numbers: Collection[int]) -> set[Item]:
    """The messages that are read in the place of erased ones among these items."""
    erased = (item for item in thread.select("shape IS NOT NULL") if item.number in numbers)
    return {live for item in erased for live in replacement.standing_for(thread, item)}


def is_abandoned(thread: Thread) -> bool:
    in_use = thread.tx.exists(thread.id) or thread.tx.writes(thread.id)
    return not in_use and not thread.tx.shared_threads([thread.id]) and any(thread.row.counts)


def delete_thread(thread: Thread) -> None:
    tx = thread.tx
    thread.rewritten = not thread.is_converted() and tx.exists(thread.id)
    tx.wipe("thread_id = ?", [thread.id])
    for table in ("lg_context_items", "lg_context_threads"):
        tx.run(f"DELETE FROM {table} WHERE thread_id = ?", [thread.id])
    tx.saver.delete_thread(thread.id)
    thread.deleted = True
    thread.note_erasure()
