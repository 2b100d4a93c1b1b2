"""How old each message is, and erasing those that are too old.

A message is as old as the first checkpoint that holds it. Before that checkpoint is deleted, its
time is kept in an item of its own.
"""

from collections import Counter
from collections.abc import Collection
from datetime import datetime

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.references import Manifest
from lg_context.checkpoint.erasure import purge
from lg_context.checkpoint.erasure.receipt import Receipt
from lg_context.checkpoint.items import AGE, MESSAGES, OTHERS, Item
from lg_context.checkpoint.thread import History, Thread

BORN = "\tborn:"  # No message's key has a tab in it, so this prefix collides with none.


def keep(thread: Thread, saved: History, doomed: Collection[Address]) -> None:
    """Record the ages that only these checkpoints can tell, before they are deleted."""
    times: dict[str, str] = {}
    for at, (checkpoint, manifest) in saved.items():
        under = Address.parent_of(checkpoint)
        # The messages of one whose parent is gone were dated when that parent went.
        was_dated = under.id and under not in saved and thread.row.dated
        if (at in doomed or under in doomed or not thread.row.dated) and not was_dated:
            before = saved[under][1].holdings() if under in saved else {}
            for channel, holes in manifest.holdings().items():
                for item in thread.load(fmt.gained(before.get(channel, []), holes)):
                    if item.kind in MESSAGES:
                        times.setdefault(f"{BORN}{item.name}", manifest.checkpoint["ts"])
    for key in sorted(times.keys() - {item.key for item in thread.with_keys(times)}):
        thread.add(OTHERS, AGE, key, None, {"at": times[key]})
    thread.row.set_dated()


def may_have_older(thread: Thread, cutoff: datetime) -> bool:
    """A quick look at the oldest checkpoint, in either format."""
    oldest = [thread.get(at.ns, at.id) for at in thread.tx.find(thread.config)[-1:]]
    return thread.row.dated or any(saved and fmt.written_at(saved) < cutoff for saved in oldest)


def expire(thread: Thread, cutoff: datetime, *, dry_run: bool) -> Receipt:
    """Erase the messages from before `cutoff`, and the summaries that replaced any."""
    messages = thread.select("kind IN ('message', 'summary')")
    old = _older(thread, messages, cutoff)
    summaries, _ = purge.summaries_of(thread, {item.key for item in old if item.key}, old)
    doomed = [item for item in (*old, *summaries) if item.shape is None]
    if not doomed:
        return Receipt(thread.id)
    # With no id, a message is known by its content, and a young one may repeat an old one.
    names = {item.name for item in doomed}
    young = [item.number for item in messages if item.name not in names and item.shape is None]
    return purge.purge_items(thread, doomed, spare=young, dry_run=dry_run)


def _older(thread: Thread, messages: list[Item], cutoff: datetime) -> list[Item]:
    early, late, written = [], [], []
    latest: dict[bool, Manifest] = {}
    for at, (saved, manifest) in thread.read_all().items():
        is_early = fmt.written_at(saved) < cutoff
        if not at.ns:
            latest[is_early] = manifest
        if is_early:
            early += manifest.refs()
            written += [ref for *_, ref in fmt.refs_of(saved)]
        else:
            late += manifest.refs()
    # A write may be made long after its checkpoint, so it is as old as the one that takes it up.
    numbers = fmt.numbers_in(early) | (fmt.numbers_in(written) - fmt.numbers_in(late))
    # Equal messages with no id share an item, which stays if it was said again since.
    then, now = (_counts(latest.get(is_early)) for is_early in (True, False))
    again = {number for number in now - then if now[number] > 1}
    records = thread.select("kind = ?", [AGE])
    dated = {r.key for r in records if datetime.fromisoformat((r.shape or {})["at"]) < cutoff}
    # A live message with an erased one's id was added again, so the record is not of it.
    reused = {item.name for item in messages if item.shape is not None}
    return [
        item
        for item in messages
        if item.key or item.number not in again
        if item.number in numbers
        or (f"{BORN}{item.name}" in dated and (item.shape is not None or item.name not in reused))
    ]


def _counts(manifest: Manifest | None) -> Counter[int]:
    return Counter(fmt.expand(*fmt.holes_in(manifest.refs())) if manifest else ())
