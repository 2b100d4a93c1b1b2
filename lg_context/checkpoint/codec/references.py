"""What the saver's own tables hold: references to a thread's items, and no text.

A reference is None, a bool, or `[head, holes]`. The head is the number of the item that holds the
value with its messages cut out. Each hole lists the items that go into one such place, as ranges.
If the value is nothing but its one hole, the head is instead one of `FORMS`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import ormsgpack
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from lg_context.upstream.channels import TASKS, TRIGGERS

VERSION = 2
FAMILY = "lg-context/"
TAG = f"{FAMILY}{VERSION}"
# A stock saver quotes the tag in its "Unknown serialization type" error.
CHECKPOINT_TAG = f"{TAG} (open with PurgingCheckpointer)"
CHANNEL = "__lg_context__"
MAX_ITEMS = 2_000_000  # This keeps a damaged reference from exhausting memory.

# Items are numbered in three interleaved series, or lanes. A chat's messages thus get evenly spaced
# numbers and form one range, whatever else is stored between them.
LANES = 3
FORMS = ("list", "one", "role", "type")
"""A hole holds a list of messages, one message, or dicts with a "role" or a "type" key."""

Ranges = list[int]
Holdings = dict[str, list[Ranges]]
"""The messages and derived records in each channel."""
Ref = Any


class FormatError(ValueError):
    """Stored data is damaged, or was written by a later release."""


def damaged(what: str) -> FormatError:
    return FormatError(f"The database is damaged: {what}. Restore it from a backup.")


def check_version(version: object) -> None:
    if str(version) not in map(str, range(1, VERSION + 1)):
        raise FormatError(
            f"This thread is stored in format {version!r}, and this release reads up to "
            f"{VERSION}. Upgrade lg-context."
        )


def compress(numbers: Iterable[int], onto: Iterable[int] = ()) -> Ranges:
    """Append numbers to the ranges `onto`. Ranges are a flat list: first, count, first, count..."""
    ranges = list(onto)
    for number in numbers:
        if ranges and ranges[-2] + ranges[-1] * LANES == number:
            ranges[-1] += 1
        else:
            ranges += (number, 1)
    return ranges


def spans(ranges: Ranges) -> Iterator[range]:
    for first, count in zip(ranges[::2], ranges[1::2], strict=True):
        yield range(first, first + count * LANES, LANES)


def expand(*holes: Ranges) -> list[int]:
    numbers: list[int] = []
    for ranges in holes:
        for span in spans(ranges):
            numbers += span
    return numbers


def starts_with(ranges: Ranges, start: Ranges) -> bool:
    last = len(start) - 1
    return not start or (
        len(ranges) > last and ranges[:last] == start[:last] and ranges[last] >= start[last]
    )


def gained(before: list[Ranges], after: list[Ranges]) -> list[int]:
    """The item numbers in `after` but not in `before`. It is quick for a list that only grew."""
    if len(before) == len(after) == 1 and before[0] and starts_with(after[0], before[0]):
        last = len(before[0]) - 2
        first, count, *rest = after[0][last:]
        return expand([first + before[0][-1] * LANES, count - before[0][-1], *rest])
    old = set(expand(*before))
    return [number for number in expand(*after) if number not in old]


def includes(holes: Iterable[Ranges], number: int) -> bool:
    return any(number in span for ranges in holes for span in spans(ranges))


def holes_of(ref: Ref) -> list[Ranges]:
    return ref[1] if isinstance(ref, list) else []


def holes_in(refs: Iterable[Ref]) -> list[Ranges]:
    return [ranges for ref in refs for ranges in holes_of(ref)]


def head_of(ref: Ref) -> int | None:
    return ref[0] if isinstance(ref, list) and isinstance(ref[0], int) else None


@dataclass(slots=True)
class Manifest:
    checkpoint: dict[str, Any]
    values: dict[str, Ref]
    deltas: dict[str, Ranges]
    """The messages of each DeltaChannel that has no snapshot here, and so no value."""
    step: int

    @property
    def goes_on(self) -> bool:
        """Whether any node is due to run from this checkpoint."""
        has_sends = self.values.get(TASKS) not in (None, ["list", [[]]])
        return has_sends or any(name.startswith(TRIGGERS) for name in self.values)

    def refs(self) -> list[Ref]:
        return [*self.values.values(), *(["list", [ranges]] for ranges in self.deltas.values())]

    def holdings(self) -> Holdings:
        held = {channel: holes_of(ref) for channel, ref in self.values.items()}
        return held | {channel: [ranges] for channel, ranges in self.deltas.items()}


@dataclass(slots=True)
class Written:
    """The reference that is stored in place of a pending write's value."""

    ref: Ref


class Envelope(dict[str, Any]):
    """A manifest in the shape of a checkpoint, for a saver to store."""

    def __init__(self, manifest: Manifest) -> None:
        id_, ts = manifest.checkpoint["id"], manifest.checkpoint["ts"]
        values, versions = {CHANNEL: manifest}, {CHANNEL: id_}
        super().__init__(v=4, id=id_, ts=ts, channel_values=values, channel_versions=versions)


def manifest_of(saved: CheckpointTuple) -> Manifest | None:
    """The manifest that a saver loaded, or None for a checkpoint in the stock format."""
    checkpoint: Any = saved.checkpoint
    if isinstance(checkpoint, Manifest):
        return checkpoint
    return checkpoint["channel_values"].get(CHANNEL)  # type: ignore[no-any-return]


def written_at(saved: CheckpointTuple) -> datetime:
    manifest = manifest_of(saved)
    return datetime.fromisoformat((manifest.checkpoint if manifest else saved.checkpoint)["ts"])


class ReferenceSerde:
    """The serializer that we give the stock saver. All but our references go to the user's."""

    def __init__(self, serde: SerializerProtocol) -> None:
        self.serde = serde

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        if isinstance(obj, Envelope):
            obj = obj["channel_values"][CHANNEL]
        if isinstance(obj, Manifest):
            check_size(obj.refs())
            fields = [obj.checkpoint, obj.values, obj.deltas, obj.step]
            return CHECKPOINT_TAG, ormsgpack.packb(fields)
        if isinstance(obj, Written):
            check_size([obj.ref])
            return TAG, ormsgpack.packb(obj.ref)
        return self.serde.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        tag, blob = data
        if not tag.startswith(FAMILY):
            return self.serde.loads_typed(data)
        check_version(tag.removeprefix(FAMILY).partition(" ")[0])
        try:
            fields = ormsgpack.unpackb(blob)
        except ValueError:
            raise damaged("a stored reference cannot be decoded") from None
        return checked_manifest(fields) if " " in tag else Written(checked(fields))


def check_size(refs: list[Ref]) -> None:
    if sum(sum(ranges[1::2]) for ranges in holes_in(refs)) >= MAX_ITEMS:
        raise ValueError(
            f"A checkpoint can hold fewer than {MAX_ITEMS:,} messages, counting each copy. "
            "Send nodes only the messages that they need, or start a new thread."
        )


def refs_of(saved: CheckpointTuple) -> list[tuple[str, str, Ref]]:
    """The task, the channel and the reference of each pending write of a converted checkpoint."""
    writes = saved.pending_writes or ()
    return [(task, name, value.ref) for task, name, value in writes if isinstance(value, Written)]


def checked_manifest(fields: Any) -> Manifest:
    match fields:
        case [{"id": str(), "ts": str(), "channel_versions": dict()}, dict(), dict(), int()]:
            manifest = Manifest(*fields)
            for ref in manifest.values.values():
                checked(ref)
            check_holes([ranges for holes in manifest.holdings().values() for ranges in holes])
            return manifest
    raise damaged("a stored checkpoint has the wrong shape")


def checked(ref: Any) -> Ref:
    match ref:
        case None | bool():
            return ref
        case [head, list(holes)] if type(head) is int or (head in FORMS and len(holes) == 1):
            check_holes([*holes, [head, 1]] if type(head) is int else holes)
            return ref
    raise damaged("a stored reference has the wrong shape")


def check_holes(holes: list[Any]) -> None:
    total = 0
    for ranges in holes:
        if type(ranges) is not list or len(ranges) % 2 or not set(map(type, ranges)) <= {int}:
            raise damaged("a stored reference has the wrong shape")
        if ranges and not 0 < min(ranges) <= max(ranges) < 2**53:
            raise damaged("a stored reference is out of range")
        total += sum(ranges[1::2])
    if total > MAX_ITEMS:
        raise damaged(f"a stored reference names more than {MAX_ITEMS:,} items")


def numbers_in(refs: Iterable[Ref], seen: dict[int, int] | None = None) -> set[int]:
    """The numbers of all items that these references use, except those `seen` in earlier calls.

    Successive checkpoints mostly extend the same ranges, so `seen` maps each range's first number
    to its greatest length so far. It is updated in place.
    """
    longest, numbers = {} if seen is None else seen, set[int]()
    for ref in refs:
        for ranges in [*holes_of(ref), [head, 1]] if (head := head_of(ref)) else holes_of(ref):
            for first, count in zip(ranges[::2], ranges[1::2], strict=True):
                if count > (known := longest.get(first, 0)):
                    longest[first] = count
                    numbers.update(range(first + known * LANES, first + count * LANES, LANES))
    return numbers
