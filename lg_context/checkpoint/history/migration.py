"""Rewriting a thread from the stock format into ours and back, and copying it."""

from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.base import Checkpoint, CheckpointTuple

from lg_context.checkpoint.backends.base import Address, Write
from lg_context.checkpoint.codec import messages as msg
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.decoder import Decoder
from lg_context.checkpoint.codec.encoder import Encoder
from lg_context.checkpoint.codec.references import Ref, Written
from lg_context.checkpoint.erasure import detect, erase
from lg_context.checkpoint.erasure.detect import Change
from lg_context.checkpoint.erasure.followup import note_residue
from lg_context.checkpoint.erasure.guard import Guard
from lg_context.checkpoint.history import linking
from lg_context.checkpoint.items import LINK, Item
from lg_context.checkpoint.put import delta_channels, encode, watch
from lg_context.checkpoint.thread import Thread
from lg_context.messages.fields import field, is_message, is_pair, role
from lg_context.upstream.beta import is_snapshot
from lg_context.upstream.channels import DELTAS, PREVIOUS, is_internal, is_overwrite
from lg_context.values import equal, parts, walk


def convert(thread: Thread) -> int:
    """Rewrite the thread's stock checkpoints and writes, and return how many checkpoints."""
    count = 0
    with thread.verbatim():
        encoder = Encoder(thread, Guard(thread))
        waiting: dict[tuple[str, str], list[Write]] = {}
        for write in thread.tx.writes(thread.id):
            waiting.setdefault((write.ns, write.checkpoint_id), []).append(write)
        refs: dict[tuple[str, str], list[tuple[str, Ref]]] = {}
        rewritten: list[Write] = []

        def convert_writes(place: tuple[str, str]) -> None:
            for write in waiting.pop(place, ()):
                value = thread.reference_serde.loads_typed((write.type, write.blob))
                if not isinstance(value, Written):
                    value = Written(encoder.encode(write.channel, value, is_write=True))
                    rewritten.append(with_value(thread, write, value))
                refs.setdefault(place, []).append((write.channel, value.ref))
            watch(thread, refs.get(place, []))

        for at, saved in thread.history():
            if not fmt.manifest_of(saved):
                under = Address.parent_of(saved)
                parent = thread.manifest(under.ns, under.id)
                # Old releases of LangGraph copied each step's writes into its metadata.
                metadata = {key: value for key, value in saved.metadata.items() if key != "writes"}
                writes = refs.get((under.ns, under.id), [])
                manifest, _ = encode(encoder, saved.checkpoint, metadata, parent, writes)
                thread.put(under.config, manifest, metadata)
                if parent:
                    detect.learn_traits(thread, parent, manifest)
                count += 1
            convert_writes((at.ns, at.id))
        for place in list(waiting):
            convert_writes(place)
        if count or rewritten:
            thread.tx.set_writes(thread.id, rewritten)
            thread.tx.drop_blobs(thread.id, ours=False)
            note_residue(thread)
            thread.row.set_linked(False)
    thread.row.set_converted(True)
    return count


def with_value(thread: Thread, write: Write, value: Any) -> Write:
    type_, blob = thread.reference_serde.dumps_typed(value)
    return write._replace(type=type_, blob=blob)


def export(thread: Thread) -> int:
    """Rewrite a converted thread in the stock format, and return how many checkpoints."""
    count, deltas = 0, set[str]()
    with thread.verbatim():
        seen: set[Any] = set()
        decoders: dict[tuple[str, str], Decoder] = {}
        for at, saved in thread.history():
            if manifest := fmt.manifest_of(saved):
                decoder = decoders[at.ns, at.id] = Decoder(thread, "all")
                checkpoint = decoder.checkpoint(manifest)
                decoder.updates = "last"
                deltas.update(saved.metadata.get(DELTAS) or ())  # type: ignore[arg-type]
                put_stock(thread, saved, checkpoint, saved.metadata, seen)
                count += 1
        # A stock saver replays a DeltaChannel's RemoveMessages, so each needs a stand-in to remove.
        writes, replay = [], Decoder(thread, "all")
        replay.standing_in.update(item.key for item in thread.select("shape IS NOT NULL"))
        for write in thread.tx.writes(thread.id):
            decoder = decoders.get((write.ns, write.checkpoint_id)) or Decoder(thread)
            value = thread.reference_serde.loads_typed((write.type, write.blob))
            value = (replay if write.channel in deltas else decoder).write(value, write.channel)
            writes.append(with_value(thread, write, value))
        thread.tx.set_writes(thread.id, writes)
        thread.tx.drop_blobs(thread.id, ours=True)
        thread.delete(thread.select("(shape IS NULL OR kind = ?)", [LINK]))
    thread.row.note_export()
    return count


def put_stock(
    thread: Thread, saved: CheckpointTuple, checkpoint: Checkpoint, metadata: Any, seen: set[Any]
) -> None:
    """Store a stock checkpoint, and the versions of its channels that are not in `seen`."""
    under = Address.parent_of(saved)._replace(thread_id=thread.id)
    versions = checkpoint["channel_versions"].items()
    new = {name: version for name, version in versions if (under.ns, name, version) not in seen}
    seen.update((under.ns, *version) for version in new.items())
    thread.tx.put(under.config, checkpoint, metadata, new)


def duplicate(source: Thread, target: Thread) -> None:
    """Copy a thread as it is, in either format. The two may be in different databases."""
    with source.verbatim(), target.verbatim():
        seen: set[Any] = set()
        for _, saved in source.history():
            metadata: dict[str, Any] = dict(saved.metadata)
            if "thread_id" in metadata:
                metadata["thread_id"] = target.id
            if "run_id" in metadata and target.id != source.id:
                # Otherwise deleting the original's run would delete the copy's checkpoints too.
                metadata["copied_from_run_id"] = metadata.pop("run_id")
            if manifest := fmt.manifest_of(saved):
                under = Address.parent_of(saved)._replace(thread_id=target.id)
                target.put(under.config, manifest, metadata)
            else:
                put_stock(target, saved, saved.checkpoint, metadata, seen)
        target.tx.set_writes(target.id, source.tx.writes(source.id))
        for item in source.select("1 = 1", bodies=True):
            target.insert(item)
        target.row.copy_from(source.row)


def erase_earlier_removals(thread: Thread, dry_run: bool) -> int:
    """Erase the messages that were removed while the thread was in the stock format."""
    linking.ensure(thread)
    gone: dict[Any, Item] = {}
    for at, saved in thread.history():
        manifest, under = fmt.manifest_of(saved), Address.parent_of(saved)
        parent = thread.get(under.ns, under.id) if under.id else None
        if not manifest or not parent or not (earlier := fmt.manifest_of(parent)):
            continue
        change = Change(earlier.holdings(), after := manifest.holdings())
        for _, channel, ref in fmt.refs_of(parent):
            if channel in manifest.deltas:
                change.written.setdefault(channel, []).extend(fmt.holes_of(ref))
        items = detect.dropped(thread, change, thread.watched)
        if items or gone:
            held = detect.channels_holding(thread, after).keys()
            outside, _ = detect.ancestors_hold(thread, saved.metadata.get("parents") or {})
            added = held - detect.channels_holding(thread, earlier.holdings()).keys()
            gone = {key: item for key, item in gone.items() if at.ns or key not in added}
            gone |= {name: i for i in items if (name := thread.identity(i)) not in held | outside}
    latest = thread.get("")
    head = latest and fmt.manifest_of(latest)
    held = detect.channels_holding(thread, head.holdings() if head else {}).keys()
    items = [item for key, item in gone.items() if key not in held]
    count = erase.erase(thread, items, dry_run=dry_run).messages if items else 0
    thread.row.expect_no_replacements()
    return count


def writes_may_erase(thread: Thread, guard: Guard, writes: Any, null: bool) -> bool:
    """With `stock_format`, whether these writes may erase, so the thread must be converted."""
    watched = thread.watched
    return guard.is_behind or any(
        (null or channel not in watched) and not is_internal(channel) and has_removal(value)
        for channel, value in writes
    )


def has_removal(value: Any) -> bool:
    values = value if isinstance(value, list) else [value]
    is_removal = (is_message(v) and role(v) == "remove" for v in values)
    return is_overwrite(parts(value)) or any(is_removal)


def put_may_erase(
    thread: Thread,
    guard: Guard,
    under: Address,
    checkpoint: Checkpoint,
    metadata: Mapping[str, Any],
) -> bool:
    """With `stock_format`, whether this checkpoint may erase, so the thread must be converted."""
    state = thread.row
    if guard.is_behind or state.held or thread.options.keep_last:
        return True
    parent = thread.get(under.ns, under.id) if under.id else None
    if parent is None or fmt.manifest_of(parent):
        return parent is not None
    for channel in (*thread.watched, PREVIOUS):
        before = parent.checkpoint["channel_values"].get(channel)
        after = checkpoint["channel_values"].get(channel)
        if is_snapshot(after) or loses(before, after, edits=thread.options.erase_superseded):
            return True
    deltas = delta_channels(checkpoint, metadata)
    return any(
        channel in deltas and (thread.options.erase_superseded or has_removal(value))
        for _, channel, value in parent.pending_writes or ()
    )


def loses(before: Any, after: Any, *, edits: bool) -> bool:
    def messages(value: Any) -> dict[Any, Any]:
        flat = isinstance(value, list) and all(is_message(v) or is_pair(v) for v in value)
        found = value if flat else filter(is_message, walk(value))
        return {field(message, "id") or msg.content_key(message): message for message in found}

    if after is None:
        return False
    now = messages(after)
    return any(
        k not in now or (edits and not equal(m, now[k])) for k, m in messages(before).items()
    )
