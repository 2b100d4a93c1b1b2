"""Storing a checkpoint or a task's writes, and erasing what they removed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.reader import SENDS
from lg_context.checkpoint.codec.references import NULL_TASK_ID, Manifest, Ref, Written
from lg_context.checkpoint.codec.writer import START, Writer
from lg_context.checkpoint.erasure import removal
from lg_context.checkpoint.erasure.guard import Guard
from lg_context.checkpoint.erasure.removal import Holdings
from lg_context.checkpoint.items import REMOVAL
from lg_context.checkpoint.thread import Thread
from lg_context.values import clone

Writes = Sequence[tuple[str, Ref]]
DELTAS = "counters_since_delta_snapshot"


@dataclass(frozen=True)
class Options:
    channels: tuple[str, ...] = ("messages",)
    erase_removed: bool = True
    erase_superseded: bool = False
    keep_last: int | None = None
    stock_format: bool = False

    def watched(self, thread: Thread) -> list[str]:
        return [*self.channels, *thread.state.watched]


def delta_channels(checkpoint: Mapping[str, Any], metadata: Mapping[str, Any]) -> list[str]:
    """The DeltaChannels that have a value, but no snapshot of it in this checkpoint."""
    versions, values = checkpoint["channel_versions"], checkpoint["channel_values"]
    return [name for name in metadata.get(DELTAS) or () if name in versions and name not in values]


def encode(
    writer: Writer,
    checkpoint: Checkpoint,
    metadata: Mapping[str, Any],
    parent: Manifest | None,
    writes: Writes,
    *,
    input_is_new: bool = False,
) -> tuple[Manifest, Holdings]:
    """A checkpoint's manifest, and what came before it: its parent and DeltaChannels' `writes`."""
    rest: dict[str, Any] = dict(checkpoint)
    values = dict(rest.pop("channel_values"))
    if rest.get("pending_sends"):
        values[SENDS] = rest.pop("pending_sends")
    before = parent.holdings() if parent else {}
    old_versions = parent.checkpoint["channel_versions"] if parent else {}
    refs, guard, behind = dict.fromkeys(values), writer.guard, writer.guard.behind
    # Messages go first, since they can tell the guard what was redacted.
    for channel in sorted(values, key=lambda channel: channel not in writer.watched):
        version = rest["channel_versions"].get(channel)
        unchanged = version is not None and version == old_versions.get(channel)
        old = parent and parent.values.get(channel, ["list", before.get(channel, [])])
        guard.behind = behind and not (input_is_new and channel == START)
        refs[channel] = writer.encode(channel, values[channel], old, unchanged=unchanged)
    deltas = {}
    for channel in delta_channels(checkpoint, metadata):
        held, written = before.get(channel, []), [ref for name, ref in writes if name == channel]
        if written or len(held) != 1:
            deltas[channel] = removal.apply(writer.thread, held, written)
            before[channel] = held + [runs for ref in written for runs in fmt.holes_of(ref)]
        else:
            deltas[channel] = held[0]
    step = metadata.get("step")
    return Manifest(clone(rest), refs, deltas, step if isinstance(step, int) else 0), before


def refs_of(writes: Any) -> Writes:
    return [(name, value.ref) for _, name, value in writes or () if isinstance(value, Written)]


def watch(thread: Thread, options: Options, writes: Writes) -> list[str]:
    """Watch the channels that these writes send a RemoveMessage, and return the new ones."""
    watched = options.watched(thread)
    others = [(name, ref) for name, ref in writes if name not in watched and name[:2] != "__"]
    new = sorted({channel for channel, ref in others if removal.removes(thread, ref)})
    thread.state.watched += new
    return new


class Recorder:
    def __init__(self, thread: Thread, options: Options, texts: set[str]) -> None:
        self.thread, self.options, self.texts = thread, options, texts

    def writer(self, at: Address) -> Writer:
        superseded = self.options.erase_superseded
        guard = Guard(self.thread, at.id, self.texts, erase_superseded=superseded)
        return Writer(self.thread, self.options.watched(self.thread), guard)

    def put(self, config: RunnableConfig, checkpoint: Checkpoint, metadata: Any) -> None:
        thread, state, under = self.thread, self.thread.state, Address.of(config)
        at = under._replace(id=checkpoint["id"])
        parent, writer = thread.manifest(under.ns, under.id), self.writer(at)
        saved = parent and delta_channels(checkpoint, metadata) and thread.get(under.ns, under.id)
        writes = refs_of(saved.pending_writes) if saved else []
        after_purge = not at.ns and at.id > (state.purged_at or "")
        goes_on = any(
            c == START or c.startswith("branch:to:") for c in checkpoint["channel_values"]
        )
        writer.mid_run = goes_on and not writer.guard.behind
        manifest, before = encode(
            writer, checkpoint, metadata, parent, writes, input_is_new=after_purge
        )
        thread.put(config, manifest, metadata)
        if state.purged_at and after_purge and not writer.guard.caught:
            # A step shows nothing of a DeltaChannel, so there only a run's first or last can tell.
            mid_run = (
                metadata.get("source") == "loop" and parent and manifest.step <= parent.step + 1
            )
            if not (mid_run and manifest.deltas.keys() & writer.watched):
                state.purged_at, state.fence = None, max(state.fence, at.id)
        after = manifest.holdings()
        self.erase(at, before, after, metadata.get("parents"))
        if state.undecided and not at.ns:
            removal.decide(thread, at, after)

    def put_writes(
        self, at: Address, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> None:
        writer = self.writer(at)
        refs = [(name, writer.encode(name, value, is_write=True)) for name, value in writes]
        stored = [(channel, Written(ref)) for channel, ref in refs]
        self.thread.tx.saver.put_writes(at.config, stored, task_id, task_path)
        if new := watch(self.thread, self.options, refs):
            self.catch_up(at, new)
        if task_id == NULL_TASK_ID:
            self.apply_command(at, refs)

    def erase(self, at: Address, before: Holdings, after: Holdings, parents: Any) -> None:
        thread, options = self.thread, self.options
        if not (options.erase_removed or options.erase_superseded):
            return
        items = removal.dropped(thread, before, after, options.watched(thread))
        if items and not options.erase_removed:
            held = removal.holders(thread, after)
            items = [i for i in items if i.identity in held and i not in held[i.identity].values()]
        superseded = options.erase_superseded
        removal.erase_dropped(thread, at, items, after, parents or {}, superseded=superseded)

    def catch_up(self, at: Address, channels: list[str]) -> None:
        """A channel's first RemoveMessage can arrive after the checkpoint that applied it."""
        latest, origin = self.thread.get(at.ns), self.thread.manifest(at.ns, at.id)
        saved = latest
        while saved and Address.parent_of(saved).id > at.id:
            saved = self.thread.get(at.ns, Address.parent_of(saved).id)
        if latest and origin and saved and Address.parent_of(saved) == at:
            before = {name: origin.holdings().get(name, []) for name in channels}
            if manifest := fmt.manifest_of(latest):
                parents = saved.metadata.get("parents")
                self.erase(Address.of(latest.config), before, manifest.holdings(), parents)

    def apply_command(self, at: Address, writes: Writes) -> None:
        """`Command(update=...)` changes the state at once, and may lead to no checkpoint."""
        thread, watched = self.thread, self.options.watched(self.thread)
        if not any(channel in watched for channel, _ in writes):
            return
        latest = thread.get(at.ns)
        if (
            not latest
            or Address.of(latest.config) != at
            or not (manifest := fmt.manifest_of(latest))
        ):
            return
        before, after = manifest.holdings(), manifest.holdings()
        for channel in {channel for channel, _ in writes}:
            refs = [ref for name, ref in writes if name == channel]
            held = before.get(channel, [])
            before[channel] = held + [runs for ref in refs for runs in fmt.holes_of(ref)]
            after[channel] = [removal.apply(thread, held, refs)]
            items = thread.load(fmt.expand(*before[channel]))
            targets = {item.key for item in items if item.kind == REMOVAL and item.shape is None}
            if targets - {i.key for i in items if i.kind != REMOVAL} - {REMOVE_ALL_MESSAGES}:
                return  # The reducer refuses an unknown id, so nothing is applied.
        fence = thread.state.fence
        # The checkpoint's own writes are these, and so are no sign of a message added again.
        self.erase(at._replace(id=at.id + "+"), before, after, latest.metadata.get("parents"))
        if thread.state.fence != fence:
            thread.state.fence = max(fence, at.id)
