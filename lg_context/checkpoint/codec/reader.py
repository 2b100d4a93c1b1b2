"""Turning references back into values, without what has been erased."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple, DeltaChannelHistory

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.codec import derived as records
from lg_context.checkpoint.codec import messages as msg
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec import templates
from lg_context.checkpoint.codec.references import (
    NULL_TASK_ID,
    Manifest,
    Ref,
    Runs,
    Written,
    damaged,
)
from lg_context.checkpoint.items import DERIVED, REMOVAL, TEMPLATE, VALUE, Item
from lg_context.checkpoint.thread import Thread
from lg_context.values import clone

SENDS = "__pending_sends__"


class Reader:
    """Decodes one checkpoint and its writes.

    An erased message that ended a list gets a stand-in: otherwise a resumed ToolNode would find
    the call before it, and run that again.
    """

    def __init__(self, thread: Thread, stand_ins: str = "last") -> None:
        self.thread, self.stand_ins = thread, stand_ins
        self.standing_in: set[str | None] = set()
        self.calls: set[str] = set()

    def checkpoint(self, manifest: Manifest) -> Checkpoint:
        refs = manifest.values.values()
        self.thread.load([head for ref in refs if (head := fmt.head_of(ref))])
        values = {channel: self.decode(ref) for channel, ref in manifest.values.items()}
        checkpoint = clone(manifest.checkpoint) | {"channel_values": values}
        if SENDS in values:
            checkpoint["pending_sends"] = values.pop(SENDS)
        return cast(Checkpoint, checkpoint)

    def write(self, value: Any) -> Any:
        return self.decode(value.ref) if isinstance(value, Written) else value

    def decode(self, ref: Ref) -> Any:
        if not isinstance(ref, list):
            return ref
        head, holes = ref
        if isinstance(head, str):
            return self.hole(head, holes[0])
        item = self.thread.load([head])[0]
        if item.kind != (TEMPLATE if holes else VALUE) or item.body is None:
            raise damaged("a reference names the wrong kind of item")
        if not holes:
            return self.thread.loads(item.body)
        template, places = self.thread.loads(item.body)
        if len(places) != len(holes):
            raise damaged("a reference does not fit its item")
        filled = [self.hole(form, runs) for (_, form), runs in zip(places, holes, strict=True)]
        return templates.fill(template, [path for path, _ in places], filled)

    def hole(self, form: str, runs: Runs) -> Any:
        listing = self.thread.listing(runs)
        if listing.items and listing.items[0].kind == DERIVED:
            return records.unpack(self.thread, listing.items[0])
        if listing.whole and self.stand_ins != "none":
            values = [item.copy() for item in listing.items]
        else:
            values = self.surviving(listing.items)
        if form == "one":
            return values[0] if values else []
        return values if form == "list" else [msg.as_dict(value, form) for value in values]

    def surviving(self, items: list[Item]) -> list[Any]:
        values = []
        for position, item in enumerate(items, 1 - len(items)):
            if item.shape is None:
                values.append(item.copy())
                if item.is_live_message and msg.field(item.value, "tool_calls"):
                    self.calls |= msg.call_ids(item.value)
            elif item.kind == REMOVAL:
                if item.key in self.standing_in:
                    values.append(RemoveMessage(f"{msg.STAND_IN}{item.key}"))
            elif self.needs_stand_in(item.shape, is_last=position == 0):
                values.append(self.stand_in(item))
        return values

    def needs_stand_in(self, shape: dict[str, Any], *, is_last: bool) -> bool:
        # Providers reject a call without a result, and a purge must not break the thread.
        answers = shape.get("purged", False) and shape.get("tool_call_id") in self.calls
        return answers or self.stand_ins == "all" or (is_last and self.stand_ins == "last")

    def stand_in(self, item: Item) -> Any:
        self.standing_in.add(item.key)
        return msg.stand_in(item.key or "", item.shape or {})


def read(thread: Thread, saved: CheckpointTuple) -> CheckpointTuple:
    reader, manifest = Reader(thread), fmt.manifest_of(saved)
    checkpoint = reader.checkpoint(manifest) if manifest else saved.checkpoint
    writes = [(task, name, reader.write(value)) for task, name, value in saved.pending_writes or ()]
    return saved._replace(checkpoint=checkpoint, pending_writes=writes)


def delta_history(
    thread: Thread, at: Address, channels: Sequence[str]
) -> dict[str, DeltaChannelHistory]:
    """The snapshots and writes from which LangGraph rebuilds DeltaChannels."""
    target = thread.get(at.ns, at.id)
    manifest = target and fmt.manifest_of(target)
    if target is None or manifest is None:
        return dict(thread.tx.saver.get_delta_channel_history(config=at.config, channels=channels))
    seeds: dict[str, Ref] = {}
    chain = []
    for saved in ancestors(thread, target):
        chain.append([write for write in saved.pending_writes or () if write[1] not in seeds])
        values = ancestor.values if (ancestor := fmt.manifest_of(saved)) else {}
        seeds = {name: ref for name, ref in values.items() if name in channels} | seeds
        if len(seeds) == len(channels):
            break
    histories = {}
    for channel in channels:
        reader, history = Reader(thread, "none"), DeltaChannelHistory(writes=[])
        if channel in seeds:
            history["seed"] = reader.decode(seeds[channel])
        for writes in reversed(chain):
            history["writes"] += [(t, c, reader.write(v)) for t, c, v in writes if c == channel]
        for last in thread.load(fmt.expand(manifest.deltas.get(channel, []))[-1:]):
            if (
                last.shape
                and last.key not in reader.standing_in
                and not leaves(target, last, thread)
            ):
                history["writes"].append(("", channel, [reader.stand_in(last)]))
        histories[channel] = history
    return histories


def ancestors(thread: Thread, saved: CheckpointTuple) -> Iterator[CheckpointTuple]:
    """Nearest first, read a page at a time."""
    page: dict[Address, CheckpointTuple] = {}
    while (parent := Address.parent_of(saved)).id:
        if parent not in page:
            namespace = parent._replace(id="").config
            older = thread.tx.saver.list(namespace, before=saved.config, limit=64)
            page = {Address.of(each.config): each for each in older}
        if not (found := page.pop(parent, None) or thread.get(parent.ns, parent.id)):
            return
        yield (saved := found)


def leaves(saved: CheckpointTuple, item: Item, thread: Thread) -> bool:
    """Whether a `Command(update=...)` on this checkpoint has already removed the item."""
    refs = [
        value.ref
        for task, _, value in saved.pending_writes or ()
        if task == NULL_TASK_ID and isinstance(value, Written)
    ]
    written = thread.load(fmt.expand(*(runs for ref in refs for runs in fmt.holes_of(ref))))
    return any(other.kind == REMOVAL and other.key == item.key for other in written)
