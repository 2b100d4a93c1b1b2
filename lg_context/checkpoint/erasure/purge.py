"""What `purge` does to a thread, inside a transaction: erase messages, or redact texts."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.codec import derived, templates
from lg_context.checkpoint.codec import messages as msg
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.erasure import erase, reasoning, replacement
from lg_context.checkpoint.erasure.receipt import Receipt, SummarizedError
from lg_context.checkpoint.items import DERIVED, LINK, MESSAGES, SOURCES, SUMMARY, VALUES, Item
from lg_context.checkpoint.thread import History, Thread
from lg_context.messages.calls import call_ids, pairs, result_id
from lg_context.messages.fields import field, mark
from lg_context.messages.kinds import replaced_ids
from lg_context.messages.labels import redacted_label
from lg_context.messages.reasoning import without_reasoning
from lg_context.messages.redaction import Redactor
from lg_context.messages.targets import Target
from lg_context.provenance import OURS, PLAN
from lg_context.upstream.channels import BOOKKEEPING
from lg_context.values import with_parts


def purge_messages(
    thread: Thread, ids: Collection[str], *, drop_summaries: bool, dry_run: bool
) -> Receipt:
    keys = set(map(msg.key_for, ids))
    found = [item for item in thread.with_keys(keys) if item.kind in MESSAGES]
    summaries, summarized = summaries_of(thread, keys, found)
    if not drop_summaries and (kept := [s.key for s in summaries if s.key not in keys]):
        raise SummarizedError(
            f"Summary {kept[0]!r} has replaced a message that you named, and is the thread's only "
            "memory of that part. Use purge(text=...) to redact it, or pass drop_summaries=True "
            "to lose it. Nothing was erased."
        )
    known = summarized.union(item.key or "" for item in found)
    missing = tuple(id_ for id_ in ids if msg.key_for(id_) not in known)
    receipt = purge_items(thread, [*found, *summaries], ids, dry_run=dry_run)
    return replace(receipt, not_found=missing)


def purge_items(
    thread: Thread,
    found: list[Item],
    ids: Collection[str] = (),
    spare: Collection[int] = (),
    *,
    dry_run: bool,
) -> Receipt:
    """Erase the live ones of these messages, with their calls' results and all later reasoning."""
    messages = thread.loaded(item for item in found if item.shape is None)
    results, edits = _results_of(thread, messages)
    spare = set(spare).difference(item.number for item in results)
    doomed = [i for i in erase.versions_of(thread, messages + results) if i.number not in spare]
    exposed = reasoning.exposed(thread, {item.number for item in (*found, *doomed, *edits)})
    exposed = {item: exposed[item] for item in exposed.keys() - doomed}
    receipt = erase.erase(thread, doomed, spare, purged=True, with_call=results, dry_run=dry_run)
    if not dry_run:
        edited = {item.key for item in edits if item.key}
        erase.rewrite(thread, edits | exposed, derived.made_from(thread, edited), {*ids, *edited})
        thread.row.note_purge()
    return replace(receipt, reasoning=_ids(exposed))


def _ids(items: Iterable[Item]) -> tuple[str, ...]:
    return tuple(sorted({item.key for item in items if item.key}))


def summaries_of(thread: Thread, keys: set[str], found: list[Item]) -> tuple[list[Item], set[str]]:
    """The summaries that replaced these messages, and which `keys` our own summaries list."""
    ours = {
        s: keys.intersection(map(msg.key_for, replaced_ids(s.value)))
        for s in derived.live(thread, SUMMARY)
    }
    erased = (item for item in found if item.shape is not None)
    others = [live for item in erased for live in replacement.standing_for(thread, item)]
    summaries = [summary for summary, sources in ours.items() if sources]
    summaries += [item for item in others if not mark(item.value, OURS)]
    return list(dict.fromkeys(summaries)), set().union(*ours.values())


def _results_of(thread: Thread, messages: list[Item]) -> tuple[list[Item], dict[Item, Any]]:
    """Find the results of these messages' tool calls, as providers reject a result with no call.

    Returns the messages to erase whole, and new values for those that also hold other content.
    """
    callers = {thread.identity(item) for item in messages if call_ids(item.value)}
    everything = thread.live_messages() if callers else []
    lost_by: dict[Item, set[str]] = {}
    for pair in pairs({at: item.value for at, item in enumerate(everything)}):
        if thread.identity(everything[pair.call]) in callers:
            lost_by.setdefault(everything[pair.result], set()).add(pair.id)
    results, edits = [], {}
    for item, lost in lost_by.items():
        content = [] if field(item.value, "tool_call_id") else field(item.value, "content")
        if rest := [block for block in content if result_id(block) not in lost]:
            edits[item] = with_parts(item.value, {"content": rest})
        else:
            results.append(item)
    return results, edits


@dataclass
class Redaction:
    """All that redacting some texts changes in a thread. Nothing is changed until `apply`."""

    values: dict[Item, Any]
    records: set[Item]
    metadata: dict[Address, Any]
    lengths: set[int]
    receipt: Receipt
    history: History

    def apply(self, thread: Thread) -> None:
        erase.rewrite(thread, self.values, self.records, self.receipt.message_ids)
        for at, metadata in self.metadata.items():
            if (saved := thread.get(at.ns, at.id)) and (manifest := fmt.manifest_of(saved)):
                thread.put(Address.parent_of(saved).config, manifest, metadata)
                thread.rewritten = True
        thread.row.note_redaction(self.lengths)


def plan_redaction(thread: Thread, texts: Collection[Target]) -> Redaction:
    items, history = thread.select("kind != ?", [LINK], bodies=True), thread.read_all()
    redactor = Redactor(texts, {item.key for item in items}.__contains__)
    plans = {fmt.head_of(manifest.values.get(PLAN)) for _, manifest in history.values()}
    for saved, _ in history.values():
        plans |= {fmt.head_of(ref) for _, channel, ref in fmt.refs_of(saved) if channel == PLAN}
    values, records, holding = {}, set(), []
    for item in (item for item in items if item.shape is None and item.kind != SOURCES):
        remains, redact = redactor.remains, redactor.cautious if item.number in plans else redactor
        if item.kind == DERIVED:
            records |= {item} if redactor.matcher.holds(derived.text_of(item)) else set()
        elif (value := templates.edit(item.kind, item.value, redact)) is not item.value:
            values[item] = value
        holding += [item] * (redactor.remains > remains)
    messages = [item for item in values if item.kind in MESSAGES]
    records.update(derived.made_from(thread, _ids(messages)))
    metadata = {
        at: redacted
        for at, (saved, _) in history.items()
        if (redacted := redacted_metadata(redactor, saved.metadata)) is not saved.metadata
    }
    # A message that was removed earlier may have held the text, so the reasoning after it is erased
    # too. The reasoning after a purged message was erased by that purge.
    removed = (i for i in items if i.is_erased_message and "purged" not in (i.shape or {}))
    tainted = {item.number for item in (*values, *records, *holding, *removed)}
    exposed = reasoning.exposed(thread, tainted, history)
    remaining = {f"message {i.key}" if i.key else "a value in the state" for i in holding}
    receipt = Receipt(
        thread.id,
        message_ids=_ids(messages),
        messages=len(set(map(thread.identity, messages))),
        derived=len(records),
        values=sum(item.kind in VALUES for item in values),
        metadata=len(metadata),
        reasoning=_ids(exposed),
        left_inside=redactor.left,
        remaining=(
            *sorted(remaining),
            *["the thread's id"] * redactor.is_in_id(thread.id),
        ),
    )
    values |= {item: without_reasoning(values.get(item, item.value)) for item in exposed}
    return Redaction(values, records, metadata, redactor.lengths, receipt, history)


def redacted_metadata(redactor: Redactor, metadata: Mapping[str, Any]) -> Any:
    """A checkpoint's metadata with what the application put there redacted."""
    own = {key: value for key, value in metadata.items() if key not in BOOKKEEPING}
    if (redacted := redactor(own)) is own:
        return metadata
    # A purge of a kind of data is not aimed at any one user, so each must stay findable.
    if not redactor.matcher.texts:
        redacted = {key: redacted_label(key, value, redactor) for key, value in own.items()}
        if redacted == own:
            return metadata
    return {key: value for key, value in metadata.items() if key in BOOKKEEPING} | redacted
