"""Turning references back into values, without what has been erased."""

from typing import Any, Literal, cast

from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple

from lg_context.checkpoint.codec import derived, objects, reuse, templates
from lg_context.checkpoint.codec import messages as msg
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.references import Manifest, Ranges, Ref, Written, damaged
from lg_context.checkpoint.erasure.replacement import inserted
from lg_context.checkpoint.items import DERIVED, PACKED, REMOVAL, TEMPLATES, VALUE, Item
from lg_context.checkpoint.thread import Thread
from lg_context.messages.calls import call_ids
from lg_context.provenance import STAND_IN
from lg_context.upstream import beta
from lg_context.upstream.channels import COMMAND_TASK, PENDING_SENDS, is_internal
from lg_context.values import clone

StandIns = Literal["last", "all", "none"]


class Decoder:
    """Decodes one checkpoint and its writes.

    An erased message that ended a list gets a stand-in, or else a resumed ToolNode would find an
    earlier tool call last, and run it again. `updates` says which erased messages get a stand-in
    in writes and in a DeltaChannel's snapshots: the last of a list, all or none.
    """

    def __init__(self, thread: Thread, updates: StandIns = "last") -> None:
        self.thread, self.updates = thread, updates
        self.standing_in: set[str | None] = set()
        self.deltas: list[Ranges] = []
        """The messages of each DeltaChannel, which are searched for an erased result's call."""
        self.replayed: set[Item] | None = None
        """The replacements already inserted while replaying a DeltaChannel, to avoid repeats."""

    def checkpoint(self, manifest: Manifest, stand_ins: StandIns = "last") -> Checkpoint:
        refs = manifest.values.values()
        self.thread.load([head for ref in refs if (head := fmt.head_of(ref))])
        self.deltas, values = list(manifest.deltas.values()), {}
        for channel, ref in manifest.values.items():
            is_snapshot = beta.is_snapshot(self.thread.template(ref))
            is_one_message = isinstance(ref, list) and ref[0] == "one"
            own = self.updates if is_snapshot else "last" if is_one_message else stand_ins
            values[channel] = self.decode(ref, own)
        checkpoint = clone(manifest.checkpoint) | {"channel_values": values}
        if PENDING_SENDS in values:
            checkpoint["pending_sends"] = values.pop(PENDING_SENDS)
        return cast(Checkpoint, checkpoint)

    def write(self, value: Any, channel: str = "") -> Any:
        if not isinstance(value, Written):
            return value
        return self.decode(value.ref, "last" if is_internal(channel) else self.updates)

    def decode(self, ref: Ref, stand_ins: StandIns = "last") -> Any:
        if not isinstance(ref, list):
            return ref
        head, holes = ref
        if isinstance(head, str):
            return self.hole(head, holes[0], stand_ins)
        item = self.thread.load([head])[0]
        if item.kind not in (TEMPLATES if holes else [VALUE]) or item.body is None:
            raise damaged("a reference names the wrong kind of item")
        if not holes:
            return self.thread.loads(item.body)
        is_packed = item.kind == PACKED
        template, places = item.value if is_packed else self.thread.loads(item.body)
        if len(places) != len(holes):
            raise damaged("a reference does not fit its item")
        filled = [
            self.hole(form, ranges, "last" if is_packed else stand_ins, is_field=form == "one")
            for (_, form), ranges in zip(places, holes, strict=True)
        ]
        value = templates.fill(template, [path for path, _ in places], filled)
        return objects.closed(value, self.thread.serde) if is_packed else value

    def hole(
        self, form: str, ranges: Ranges, stand_ins: StandIns, *, is_field: bool = False
    ) -> Any:
        listing = self.thread.listing(ranges)
        items = listing.items
        if items and items[0].kind == DERIVED:
            return derived.unpack(self.thread, items[0])
        if listing.whole:
            values = reuse.copies_of(self.thread.cache.batches, items)
        elif form == "one" and (is_field or stand_ins == "last"):
            # This field holds one message, so a summary cannot be added beside it.
            values = self.surviving(items, "last")
        else:
            values = self.surviving(self.with_replacements(items), stand_ins)
        if form == "one":
            return values[0] if len(values) == 1 else values
        return values if form == "list" else [msg.as_dict(value, form) for value in values]

    def with_replacements(self, items: list[Item]) -> list[Item]:
        whole = inserted(self.thread, items)
        if self.replayed is None:
            return whole
        repeated = self.replayed.difference(items)
        self.replayed.update(set(whole).difference(items))
        return [item for item in whole if item not in repeated]

    def surviving(self, items: list[Item], stand_ins: StandIns) -> list[Any]:
        values = []
        for position, item in enumerate(items, 1 - len(items)):
            if item.shape is None:
                values.append(reuse.copy_of(item))
            elif item.kind == REMOVAL:
                if item.key in self.standing_in:
                    values.append(RemoveMessage(f"{STAND_IN}{item.key}"))
            elif self.answers_a_call(item, items) or (
                stand_ins == "all" or (position == 0 and stand_ins == "last")
            ):
                values.append(self.stand_in(item))
        return values

    def answers_a_call(self, erased: Item, beside: list[Item]) -> bool:
        """Whether a purged tool result still has its call, which providers reject unanswered."""
        shape = erased.shape or {}
        answered = {shape.get("tool_call_id"), *shape.get("results", ())} - {None}
        if not shape.get("purged") or not answered or shape.get("with_call"):
            return False
        live = [*beside, *self.thread.messages_in(self.deltas)]
        return any(i.is_live_message and answered & call_ids(i.value) for i in reversed(live))

    def stand_in(self, item: Item) -> Any:
        self.standing_in.add(item.key)
        return msg.stand_in(item.key or "", item.shape or {})


def read(thread: Thread, saved: CheckpointTuple, *, for_run: bool) -> CheckpointTuple:
    """Decode a stored checkpoint, either `for_run` or for `get_state` and the like.

    LangGraph Server rebuilds a DeltaChannel from the latter, and would keep a stand-in in it for
    good. So in such a channel only a run gets a stand-in, which is passed as a pending write.
    """
    manifest = fmt.manifest_of(saved)
    # A run that starts a new turn has no node to resume, and would send a stand-in to its model.
    resumes = for_run and manifest is not None and manifest.goes_on
    decoder, writes = Decoder(thread, "last" if resumes else "none"), []
    stand_ins: StandIns = "none" if for_run and not resumes else "last"
    checkpoint = decoder.checkpoint(manifest, stand_ins) if manifest else saved.checkpoint
    for channel, ranges in manifest.deltas.items() if manifest and resumes else ():
        for last in thread.load(fmt.expand(ranges[-2:])[-1:]):
            if last.shape is not None and not leaves(saved, last, thread):
                writes.append((COMMAND_TASK, channel, [decoder.stand_in(last)]))
    writes += [(task, c, decoder.write(value, c)) for task, c, value in saved.pending_writes or ()]
    return saved._replace(checkpoint=checkpoint, pending_writes=writes)


def leaves(saved: CheckpointTuple, item: Item, thread: Thread) -> bool:
    """Whether a `Command(update=...)` on this checkpoint has already removed the item."""
    refs = [ref for task, _, ref in fmt.refs_of(saved) if task == COMMAND_TASK]
    written = thread.load(fmt.expand(*fmt.holes_in(refs)))
    return any(other.kind == REMOVAL and other.key == item.key for other in written)
