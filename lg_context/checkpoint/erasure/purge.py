"""Destroying messages or a text, and all that was made from them, inside a transaction."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.codec import derived as records
from lg_context.checkpoint.codec import messages as msg
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec import templates
from lg_context.checkpoint.erasure import copies
from lg_context.checkpoint.items import DERIVED, MESSAGES, REMOVAL, SOURCES, SUMMARY, VALUES, Item
from lg_context.checkpoint.thread import Thread
from lg_context.messages.redaction import Redactor

BOOKKEEPING = {
    "copied_from_run_id",
    "source",
    "step",
    "parents",
    "run_id",
    "thread_id",
    "counters_since_delta_snapshot",
}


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
    """Ids that the thread has never held."""
    unreached: tuple[str, ...] = ()
    """Addresses of caches that could not be reached, and may still hold the text."""

    @property
    def complete(self) -> bool:
        return not self.dry_run and not self.unreached


class SummarizedError(ValueError):
    """A message lives on in a summary that is the thread's only memory of that part."""


def erase(
    thread: Thread,
    messages: Collection[Item],
    spare: Collection[int] = (),
    *,
    purged: bool = False,
    dry_run: bool = False,
) -> Receipt:
    """Erase all versions of these messages, but for the items in `spare`, which are live state."""
    keys = {item.key for item in messages if item.key}
    versions = [i for i in thread.with_keys(keys) if i.shape is None and i.kind != DERIVED]
    doomed = {i.number: i for i in thread.loaded([*messages, *versions]) if i.number not in spare}
    said = [item.value for item in doomed.values() if item.kind in MESSAGES]
    count = len({item.identity for item in doomed.values() if item.kind in MESSAGES})
    bare, values = copies.find(thread, said, spare)
    doomed |= {item.number: item for item in bare}
    derived = records.made_from(thread, keys)
    if not dry_run:
        for item in doomed.values():
            shape = {} if item.kind == REMOVAL else msg.shape_of(item.value)
            thread.replace(item, shape=shape | {"purged": True} if purged else shape)
        for item, value in values:
            thread.replace(item, value=value)
        for record in derived:
            thread.replace(record, shape={})
        thread.state.held = [n for n in thread.state.held if n not in keys and n not in doomed]
        thread.note_erasure(keys)
    return Receipt(thread.id, dry_run, tuple(sorted(keys)), count, len(derived), len(values))


def supersede(thread: Thread, edits: list[Item], spare: Collection[int]) -> None:
    """Make the earlier versions of these messages read as the given ones."""
    latest: dict[str | None, Item] = {item.key: item for item in edits if item.key}
    keys = {key for key in latest if key}
    older = [i for i in thread.with_keys(keys) if i.is_live_message and i.number not in spare]
    older = thread.loaded(older)
    _, values = copies.find(thread, [item.value for item in older], spare)
    for item, value in [*values, *((item, latest[item.key].value) for item in older)]:
        thread.replace(item, value=value)
    for record in records.made_from(thread, keys):
        thread.replace(record, shape={})
    thread.note_erasure(keys)


def purge_messages(
    thread: Thread, ids: Collection[str], *, drop_summaries: bool, dry_run: bool
) -> Receipt:
    keys = set(map(msg.key_for, ids))
    found = [item for item in thread.with_keys(keys) if item.kind in MESSAGES]
    replaces = {
        s: set(map(msg.key_for, msg.replaced(s.value))) for s in records.live(thread, SUMMARY)
    }
    summaries = [summary for summary, replaced in replaces.items() if keys & replaced]
    if not drop_summaries and (kept := [s.key for s in summaries if s.key not in keys]):
        raise SummarizedError(
            f"Summary {kept[0]!r} has replaced a message that you named, and is the thread's only "
            "memory of that part. Use purge(text=...) to redact it, or pass drop_summaries=True "
            "to lose it. Nothing was erased."
        )
    messages = thread.loaded(item for item in found if item.shape is None)
    messages += summaries + results_of(thread, messages)
    receipt = erase(thread, messages, purged=True, dry_run=dry_run)
    known = {item.key for item in found}.union(*replaces.values())
    missing = tuple(id_ for id_ in ids if msg.key_for(id_) not in known)
    return replace(receipt, not_found=missing)


def results_of(thread: Thread, messages: Iterable[Item]) -> list[Item]:
    """The results of these messages' tool calls: providers reject a result without its call."""
    callers = {item.key: calls for item in messages if (calls := msg.call_ids(item.value))}
    if not callers:
        return []
    results = []
    caller_of: dict[str, str | None] = {}
    # Some providers reuse call ids, so a result belongs to the last call before it.
    for item in thread.select("kind = 'message' AND shape IS NULL", bodies=True):
        caller_of |= dict.fromkeys(msg.call_ids(item.value), item.key)
        answers = msg.field(item.value, "tool_call_id")
        if isinstance(answers, str) and caller_of.get(answers, "") in callers:
            results.append(item)
    return results


def purge_text(thread: Thread, text: str, *, dry_run: bool) -> Receipt:
    redactor, items = Redactor([text]), thread.select("1 = 1", bodies=True)
    is_id = {item.key for item in items}.__contains__
    changed = {
        item: value
        for item in items
        if item.shape is None and item.kind not in (REMOVAL, SOURCES)
        if (value := redact_item(redactor, item, is_id)) is not item.value
    }
    messages = [item for item in changed if item.kind in MESSAGES]
    keys = {item.key for item in messages if item.key}
    derived = {item for item in changed if item.kind == DERIVED}.union(
        records.made_from(thread, keys)
    )
    counts = (
        len({i.identity for i in messages}),
        len(derived),
        sum(i.kind in VALUES for i in changed),
    )
    if not dry_run:
        for item, value in changed.items():
            if item.kind != DERIVED:
                thread.replace(item, value=value)
        for record in derived:
            thread.replace(record, shape={})
        thread.note_erasure(keys)
        thread.state.redacted_lengths = [*thread.state.redacted_lengths, len(text)][-16:]
    metadata = redact_metadata(thread, redactor, dry_run=dry_run)
    return Receipt(thread.id, dry_run, tuple(sorted(keys)), *counts, metadata)


def redact_item(redactor: Redactor, item: Item, is_id: Any) -> Any:
    if item.kind != DERIVED:
        return templates.edit(item.kind, item.value, lambda value: redactor(value, is_id))
    text = records.text_of(item)
    return item.value if redactor(text) is text else None


def redact_metadata(thread: Thread, redactor: Redactor, *, dry_run: bool) -> int:
    count = 0
    for saved in list(thread.tx.saver.list(thread.config)):
        users = {key: value for key, value in saved.metadata.items() if key not in BOOKKEEPING}
        if (redacted := redactor(users)) is users:
            continue
        count += 1
        if not dry_run and (manifest := fmt.manifest_of(saved)):
            ours = {key: value for key, value in saved.metadata.items() if key in BOOKKEEPING}
            thread.put(Address.parent_of(saved).config, manifest, ours | redacted)
            thread.rewritten = True
    return count
