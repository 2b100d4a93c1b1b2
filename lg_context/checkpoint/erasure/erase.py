"""Destroying messages, their copies and all that was made from them, inside a transaction."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from lg_context.checkpoint.codec import derived
from lg_context.checkpoint.codec import messages as msg
from lg_context.checkpoint.erasure import copies
from lg_context.checkpoint.erasure.receipt import Receipt
from lg_context.checkpoint.items import MESSAGES, REMOVAL, Item
from lg_context.checkpoint.thread import Thread


def versions_of(thread: Thread, messages: Collection[Item]) -> list[Item]:
    """The live items of these messages, and the RemoveMessages that name them."""
    found = list(messages)
    if any(thread.identity(item) != item.key for item in messages):
        names = set(map(thread.identity, messages))
        found += [item for item in thread.live_messages() if thread.identity(item) in names]
    same_id = thread.with_keys({item.key for item in found if item.key})
    found += [item for item in same_id if item.shape is None and item.kind in (*MESSAGES, REMOVAL)]
    return list(dict.fromkeys(thread.loaded(found)))


def erase(
    thread: Thread,
    messages: Collection[Item],
    spare: Collection[int] = (),
    *,
    purged: bool = False,
    with_call: Collection[Item] = (),
    dry_run: bool = False,
) -> Receipt:
    """Erase all versions of these messages, except the items in `spare`, which are still in use.

    A `purged` tool result later loads as a stand-in, unless `with_call` says its call goes too.
    """
    row = thread.row
    doomed = [item for item in versions_of(thread, messages) if item.number not in spare]
    said = [item for item in doomed if item.kind in MESSAGES]
    keys = {item.key for item in (*messages, *said) if item.key}
    count = len(set(map(thread.identity, said)))
    found, records = copies.find(thread, said, spare), derived.made_from(thread, keys)
    if not dry_run:
        taken = ((thread.identity(item), row.take_replacement(item.name)) for item in messages)
        replaced = {identity: shape for identity, shape in taken if shape}
        replaced |= {thread.identity(item): {"with_call": True} for item in with_call}
        common = {"erasure": thread.erasure} | ({"purged": True} if purged else {})
        shapes = {
            item: msg.shape_of(item.value) | common | replaced.get(thread.identity(item), {})
            for item in (*found.messages, *said)
        }
        for item in dict.fromkeys([*doomed, *found.messages]):
            thread.replace(item, shape=shapes.get(item, {}))
        thread.delete(found.links)
        row.release({item.name for item in (*messages, *said)})
        rewrite(thread, found.values, records, keys)
    return Receipt(thread.id, dry_run, tuple(sorted(keys)), count, len(records), len(found.values))


def supersede(thread: Thread, edits: list[Item], spare: Collection[int]) -> None:
    """Overwrite the earlier versions of each edited message with its new content."""
    latest: dict[str | None, Item] = {item.key: item for item in edits if item.key}
    keys = {key for key in latest if key}
    older = [i for i in thread.with_keys(keys) if i.is_live_message and i.number not in spare]
    older = thread.loaded(older)
    found = copies.find(thread, older, spare)
    for item in found.messages:
        thread.replace(item, shape=msg.shape_of(item.value))
    values = found.values | {item: latest[item.key].value for item in older}
    rewrite(thread, values, derived.made_from(thread, keys), keys)
    thread.row.note_supersession()


def rewrite(
    thread: Thread, values: Mapping[Item, Any], records: Iterable[Item], keys: Iterable[str]
) -> None:
    """Give items new values, erase derived records, and note `keys` as erased message ids."""
    for item, value in values.items():
        thread.replace(item, value=value)
    for record in records:
        thread.replace(record, shape={})
    thread.note_erasure(keys)
