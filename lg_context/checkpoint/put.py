"""Storing a checkpoint or a task's writes, and erasing what they removed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, get_checkpoint_metadata
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.encoder import Encoder
from lg_context.checkpoint.codec.references import Manifest, Ref, Written
from lg_context.checkpoint.erasure import copies, detect, purge
from lg_context.checkpoint.erasure.detect import Change
from lg_context.checkpoint.erasure.guard import Guard
from lg_context.checkpoint.erasure.runs import Run
from lg_context.checkpoint.history import linking
from lg_context.checkpoint.items import REMOVAL
from lg_context.checkpoint.thread import Thread
from lg_context.provenance import PLAN
from lg_context.upstream.channels import COMMAND_TASK, DELTAS, PENDING_SENDS, is_internal, is_state
from lg_context.upstream.config import UPDATE_PATH
from lg_context.values import clone

Writes = Sequence[tuple[str, Ref]]


def delta_channels(checkpoint: Mapping[str, Any], metadata: Mapping[str, Any]) -> list[str]:
    """The DeltaChannels that have a value, but no snapshot of it in this checkpoint."""
    versions, values = checkpoint["channel_versions"], checkpoint["channel_values"]
    return [name for name in metadata.get(DELTAS) or () if name in versions and name not in values]


def is_bookkeeping(channels: Iterable[str]) -> bool:
    """Whether a step that wrote to these channels was one of our nodes, editing only its plan."""
    return set(filter(is_state, channels)) == {PLAN}


def encode(
    encoder: Encoder,
    checkpoint: Checkpoint,
    metadata: Mapping[str, Any],
    parent: Manifest | None,
    writes: Writes,
) -> tuple[Manifest, Change]:
    """A checkpoint's manifest, and its change from `parent`. `writes` are the parent's writes."""
    rest: dict[str, Any] = dict(checkpoint)
    values = dict(rest.pop("channel_values"))
    if rest.get("pending_sends"):
        values[PENDING_SENDS] = rest.pop("pending_sends")
    before = parent.holdings() if parent else {}
    old_versions = parent.checkpoint["channel_versions"] if parent else {}
    refs = dict.fromkeys(values)
    # Watched channels go first, as their messages show the guard what another process redacted.
    for channel in sorted(values, key=lambda channel: channel not in encoder.watched):
        version = rest["channel_versions"].get(channel)
        unchanged = version is not None and version == old_versions.get(channel)
        old = parent and parent.values.get(channel, ["list", before.get(channel, [])])
        refs[channel] = encoder.encode(channel, values[channel], old, unchanged=unchanged)
    deltas, passed, has_seen = {}, {}, encoder.guard.has_seen
    for channel in delta_channels(checkpoint, metadata):
        held, written = before.get(channel, []), [ref for name, ref in writes if name == channel]
        if written or len(held) != 1:
            deltas[channel] = detect.apply(encoder.thread, held, written, has_seen)
            passed[channel] = detect.touched(encoder.thread, written)
        else:
            deltas[channel] = held[0]
    step = metadata.get("step")
    manifest = Manifest(clone(rest), refs, deltas, step if isinstance(step, int) else 0)
    return manifest, Change(before, manifest.holdings(), passed, has_seen)


def watch(thread: Thread, writes: Writes) -> list[str]:
    """Start watching each channel to which a RemoveMessage is written. Return the new ones."""
    watched = thread.watched
    others = [(name, ref) for name, ref in writes if name not in watched and not is_internal(name)]
    new = sorted({channel for channel, ref in others if detect.removes(thread, ref)})
    thread.row.watch(new)
    return new


class Put:
    def __init__(self, thread: Thread, run: Run | None) -> None:
        self.thread, self.run = thread, run

    def guard(self, at: str, under: str = "", *, is_current: bool = False) -> Guard:
        return Guard(self.thread, self.run, at, under, is_current=is_current)

    def put(self, config: RunnableConfig, checkpoint: Checkpoint, metadata: Any) -> None:
        thread, under = self.thread, Address.of(config)
        at, parents = under._replace(id=checkpoint["id"]), metadata.get("parents") or {}
        parent, guard = thread.manifest(under.ns, under.id), self.guard(at.id, under.id)
        if parent and (replayed := (self.run or thread.cache).replayed.get(under)):
            parent = replace(parent, deltas=parent.deltas | replayed)
        saved = parent and delta_channels(checkpoint, metadata) and thread.get(under.ns, under.id)
        pending = fmt.refs_of(saved) if saved else []
        writes = [(c, ref) for task, c, ref in pending if not self.run or task in self.run.tasks]
        encoder = Encoder(thread, guard, is_input=metadata.get("source") == "input")
        manifest, change = encode(encoder, checkpoint, metadata, parent, writes)
        if guard.unredacted and guard.texts:
            merged = get_checkpoint_metadata(config, metadata)
            config, metadata = under.config, purge.redacted_metadata(guard.redactor, merged)
        thread.put(config, manifest, metadata)
        copies.note_checkpoint(thread, at, manifest, parent, parents.values())
        if parent:
            detect.learn_traits(thread, parent, manifest)
        self.erase(at, change, parents)
        if thread.row.undecided and not at.ns:
            detect.decide(thread, at, change.after)
        if self.run:
            self.update_run(self.run, at, guard, shows_all=not at.ns and not manifest.deltas)

    def update_run(self, run: Run, at: Address, guard: Guard, *, shows_all: bool) -> None:
        """Record the erasures whose text the run no longer holds, as of checkpoint `at`."""
        thread = self.thread
        if guard.recovered:
            # Only now do we know these texts, so what the run has already written is redacted too.
            with thread.verbatim():
                purge.plan_redaction(thread, guard.recovered).apply(thread)
            return
        if at.id <= run.recalled_from and not at.ns:
            return  # A subgraph has loaded saved state since, which may bring erased messages back.
        if thread.erased is not None:
            run.learned[thread.erasure] = at.id
        if shows_all and not guard.caught:
            for erasure in range(run.erasures + 1, thread.erasure):
                run.learned.setdefault(erasure, at.id)

    def put_writes(
        self, at: Address, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> None:
        thread, watched = self.thread, self.thread.watched
        # `update_state` has only just read the thread, and may add an erased id on purpose.
        guard = self.guard(at.id, is_current=task_path.startswith(UPDATE_PATH))
        encoder, had_sources = Encoder(thread, guard), thread.row.has_sources
        refs = [(name, encoder.encode(name, value, is_write=True)) for name, value in writes]
        stored = [(channel, Written(ref)) for channel, ref in refs]
        thread.tx.saver.put_writes(at.config, stored, task_id, task_path)
        for channel, ref in refs:
            copies.note_value(thread, at, channel, ref, task=task_id, watched=channel in watched)
        if thread.row.has_sources and not had_sources:
            # The step's checkpoint may have been put first, and then lacks its links.
            thread.row.set_linked(False)
        if self.run:
            self.run.ahead[at] = [*self.run.ahead.get(at, ()), *(ref for _, ref in refs)]
        if new := watch(thread, refs):
            self.catch_up(at, new)
        if task_id == COMMAND_TASK:
            self.apply_command(at, refs)
        if self.run and thread.erased is not None:
            self.run.learned[thread.erasure] = just_after(at).id

    def erase(self, at: Address, change: Change, parents: Any) -> None:
        thread, options = self.thread, self.thread.options
        if not (options.erase_removed or options.erase_superseded):
            return
        items = detect.dropped(thread, change, thread.watched)
        if items and not options.erase_removed:
            held = detect.channels_holding(thread, change.after)
            versions = ((i, held.get(thread.identity(i))) for i in items)
            items = [item for item, now in versions if now and item not in now.values()]
            thread.row.expect_no_replacements()
        if items:
            linking.ensure(thread)
            spare, superseded = self.written_since(at), options.erase_superseded
            detect.erase_dropped(thread, at, items, change.after, parents or {}, spare, superseded)

    def written_since(self, at: Address) -> set[int]:
        """The items in writes made after `at`. Those may arrive first and re-add a message."""
        thread, ahead = self.thread, self.run.ahead if self.run else {}
        refs = [ref for _, ref in thread.with_refs(thread.tx.writes_under(at))]
        later = (some for place, some in ahead.items() if place.ns == at.ns and place.id > at.id)
        return fmt.numbers_in([*refs, *(ref for some in later for ref in some)])

    def catch_up(self, at: Address, channels: list[str]) -> None:
        """Erase from newly watched channels, if the checkpoint arrived before its removal did."""
        latest, origin = self.thread.get(at.ns), self.thread.manifest(at.ns, at.id)
        saved = latest
        while saved and Address.parent_of(saved).id > at.id:
            saved = self.thread.get(at.ns, Address.parent_of(saved).id)
        if latest and origin and saved and Address.parent_of(saved) == at:
            before = {name: origin.holdings().get(name, []) for name in channels}
            if manifest := fmt.manifest_of(latest):
                change, parents = Change(before, manifest.holdings()), saved.metadata.get("parents")
                self.erase(Address.of(latest.config), change, parents)

    def apply_command(self, at: Address, writes: Writes) -> None:
        """Erase what a `Command(update=...)` removes, since no checkpoint may follow it."""
        thread, watched = self.thread, self.thread.watched
        if not any(channel in watched for channel, _ in writes):
            return
        latest = thread.get(at.ns)
        manifest = latest and Address.of(latest.config) == at and fmt.manifest_of(latest)
        if not latest or not manifest:
            return
        change = Change(manifest.holdings(), manifest.holdings())
        for channel in {channel for channel, _ in writes}:
            refs, held = [ref for c, ref in writes if c == channel], change.before.get(channel, [])
            change.written[channel] = fmt.holes_in(refs)
            change.after[channel] = [detect.apply(thread, held, refs, change.has_seen)]
            start = detect.apply(thread, held, [], change.has_seen)
            items = thread.load(fmt.expand(start, *change.written[channel]))
            targets = {item.key for item in items if item.kind == REMOVAL and item.shape is None}
            if targets - {i.key for i in items if i.kind != REMOVAL} - {REMOVE_ALL_MESSAGES}:
                return  # The reducer refuses an unknown id, so nothing is applied.
        self.erase(just_after(at), change, latest.metadata.get("parents"))


def just_after(at: Address) -> Address:
    """An address that sorts between this checkpoint and the next, to date what its writes erase."""
    return at._replace(id=at.id + "+")
