"""Turning values into references, and storing only the items that are new."""

from collections.abc import Callable, Hashable
from itertools import compress, count
from operator import attrgetter, ne
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.checkpoint.codec import derived, objects, reuse, templates
from lg_context.checkpoint.codec import messages as msg
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.messages import key_of
from lg_context.checkpoint.codec.references import Ranges, Ref
from lg_context.checkpoint.erasure import copies
from lg_context.checkpoint.erasure.guard import Guard
from lg_context.checkpoint.items import (
    DERIVED,
    DICTS,
    MESSAGE,
    MESSAGES,
    OBJECTS,
    OTHERS,
    PACKED,
    REMOVAL,
    SUMMARY,
    TEMPLATE,
    VALUE,
    Item,
    Listing,
)
from lg_context.checkpoint.thread import Thread
from lg_context.messages.fields import is_message, is_pair, role
from lg_context.messages.kinds import replaced_ids
from lg_context.messages.reasoning import without_reasoning
from lg_context.provenance import Derived, is_derived
from lg_context.upstream.beta import refuse_unknown
from lg_context.upstream.channels import PREVIOUS, START, is_internal
from lg_context.values import ATOMS, check_depth, equal, parts, with_parts

NOTHING = Listing([], [], True)
VERSIONS = 8
"""How many earlier versions of a message a new one is compared with, to find it already stored."""


class HoldsObjectError(Exception):
    """Signals messages inside an application's object, which must first be taken apart."""


class Encoder:
    """Encodes the values of one checkpoint, or of one task's writes."""

    def __init__(self, thread: Thread, guard: Guard, *, is_input: bool = False) -> None:
        self.thread, self.watched, self.guard = thread, thread.watched, guard
        self.is_input = is_input
        """Whether this is a run's first checkpoint, made before the application's code ran."""

    def encode(
        self,
        channel: str,
        value: Any,
        before: Ref = None,
        *,
        unchanged: bool = False,
        is_write: bool = False,
    ) -> Ref:
        """Store a value and return its reference. `before` is the parent checkpoint's reference for
        the channel, and `unchanged` says that no node has written to the channel since."""
        if value is None or isinstance(value, bool):
            return value
        if type(value) is list and not value:
            return ["list", [[]]]
        refuse_unknown(value)
        head = fmt.head_of(before)
        previous = self.thread.load([head])[0] if unchanged and head else None
        if previous and not fmt.holes_of(before) and equal(previous.value, value):
            return before
        self.channel, self.before = channel, fmt.holes_of(before)
        self.is_update = channel == START or (is_write and not is_internal(channel))
        self.is_passing = copies.is_passing(channel, watched=is_write and channel in self.watched)
        self.is_source = channel == START or is_write
        if same := self.reused(value):
            return ["list", [self.messages(value, 0, same)]]
        kind, template = self.template(value)
        if self.places and not self.places[0][0]:
            return [self.places[0][1], self.holes]
        if len(self.holes) != len(self.before):
            previous = None
        stored = [template, self.places] if self.holes else template
        return [self.value(kind, stored, previous).number, self.holes]

    def reused(self, value: Any) -> int:
        """How many messages at the start of the list are objects that we handed out, unchanged."""
        if type(value) is not list or len(self.before) != 1:
            return 0
        items, batches = self.thread.listing(self.before[0]).items, self.thread.cache.batches
        same = reuse.unchanged(batches, value, items, trusted=self.is_input)
        return same if same and all(isinstance(m, BaseMessage) for m in value[same:]) else 0

    def template(self, value: Any) -> tuple[str, Any]:
        """The kind of item to store, and the value with its messages cut out."""
        self.places: list[list[Any]] = []
        self.holes: list[Ranges] = []
        self.take_apart: Callable[[Any], Any] | None = None
        try:
            template, kind = self.cut_out(value, []), TEMPLATE
        except HoldsObjectError:
            serde, self.places, self.holes = self.thread.serde, [], []
            if (opened := objects.opened(value, serde)) is not None:
                self.take_apart = lambda part: part
                template = self.cut_out(opened, [])
                return (PACKED, template) if self.holes else (VALUE, value)
            self.take_apart = lambda part: objects.reduced(part, serde)
            template, kind = self.cut_out(value, []), TEMPLATE
        return kind if self.holes else VALUE, template

    def cut_out(self, value: Any, path: list[Any]) -> Any:
        """`value` with its messages and derived records taken out, into `holes`."""
        check_depth(len(path))
        if self.is_chat(path) and (form := self.shorthand_form(value)):
            self.cut(path, form, list(value) if form == "list" else [value])
            return []
        if type(value) in (list, tuple) and value:
            kinds = set(map(type, value))
            if kinds <= ATOMS:
                return value
            if all(issubclass(k, BaseMessage) for k in kinds) or all(map(is_message, value)):
                form, values = msg.from_dicts(value) if self.is_update else ("list", value)
                self.cut(path, form, list(values))
                return []
        elif is_message(value):
            return self.cut(path, "one", [value])
        elif is_derived(value) and value.get("text") is not None:
            return self.cut(path, "one", value)
        elif not objects.is_container(value):
            if not objects.holds_messages(value):
                return value
            if self.take_apart is None:
                raise HoldsObjectError
            value = self.take_apart(value)
        changes = {}
        for key, part in list(parts(value).items()):
            if type(part) in (dict, list) and not part:
                continue
            if type(part) in ATOMS and not (self.is_update and self.is_chat([*path, key])):
                continue
            if (new := self.cut_out(part, [*path, templates.step_for(key)])) is not part:
                changes[key] = new
        return with_parts(value, changes)

    def is_chat(self, path: list[Any]) -> bool:
        """Whether a path leads to a watched channel's whole value, or to the input for one."""
        if self.channel == START:
            return len(path) == 1 and path[0] in self.watched
        return not path and self.channel in self.watched and self.channel != PREVIOUS

    def shorthand_form(self, value: Any) -> str | None:
        """The form, "one" or "list", if the value has messages as pairs or strings, else None."""

        def is_shorthand(part: Any) -> bool:
            return is_pair(part) or (self.is_update and type(part) is str and part != "")

        if is_shorthand(value) and type(value) is not list:
            return "one" if self.is_update else None
        if type(value) is not list or set(map(type, value)).isdisjoint((str, tuple, list)):
            return None
        return "list" if all(is_shorthand(part) or is_message(part) for part in value) else None

    def cut(self, path: list[Any], form: str, part: list[Any] | Derived) -> Any:
        """Store messages or a derived record, and leave a hole for them."""
        self.places.append([path, form])
        if isinstance(part, list):
            self.holes.append(self.messages(part, len(self.holes)))
        else:
            self.holes.append([self.record(part).number, 1])

    def value(self, kind: str, value: Any, previous: Item | None) -> Item:
        thread, channel = self.thread, self.channel
        previous = previous if previous and previous.kind == kind else None
        if previous and (equal(previous.value, value) or self.guard.keeps(previous, value)):
            return previous
        value = self.guard.value(channel, kind, value)
        if self.is_passing:
            value = self.guard.without_late_source(channel, kind, value)
        body = thread.dumps(value, kind)
        # An erasure may edit a step's input, write or `Send`, so steps must not share its item.
        for known in (previous, None if self.is_passing else thread.cache.last_values.get(channel)):
            if known and (known.kind, known.body) == (kind, body):
                return known
        item = thread.add(OTHERS, kind, None, body)
        if not self.is_passing:
            thread.cache.last_values[channel] = item
        return item

    def record(self, record: Derived) -> Item:
        thread, key = self.thread, msg.key_for(record["lg_context_derived"])
        for item in thread.cache.versions.get(key) or thread.with_keys([key]):
            if item.kind == DERIVED:
                return thread.load([item.number])[0]
        body = None if self.guard.outdates(record) else derived.pack(thread, record)
        return thread.add(OTHERS, DERIVED, key, body)

    def messages(self, values: list[Any], position: int, same: int = 0) -> Ranges:
        """Store the messages of the hole at `position`. The first `same` are known to be unchanged.

        The list is compared with the one stored last, and only the differences are looked up.
        """
        thread = self.thread
        parent = thread.listing(self.before[position]) if position < len(self.before) else None
        base = parent or thread.cache.last_listing or NOTHING
        shared = min(len(values), len(base.items))
        try:
            rest = values[same:]
            states = map(msg.state_of, rest) if isinstance(values[0], BaseMessage) else rest
            stored = map(attrgetter("state"), base.items[same:])
            changed = list(compress(count(same), map(ne, states, stored)))
        # The list mixes objects and dicts, or a message holds an array, which has no plain `==`.
        except (AttributeError, ValueError, TypeError, RuntimeError):
            changed = list(range(same, shared))
        if not changed and len(values) == len(base.items):
            return base.ranges
        items: list[Any] = base.items[:shared] + [None] * (len(values) - shared)
        self.resolve(values, items, [*changed, *range(shared, len(values))], parent or NOTHING)
        if changed or shared < len(base.items):
            base, shared = NOTHING, 0
        added = items[shared:]
        ranges = fmt.compress((item.number for item in added), base.ranges)
        whole = base.whole and all(item.shape is None for item in added)
        thread.cache.keep(Listing(ranges, items, whole))
        return ranges

    def resolve(
        self, values: list[Any], items: list[Any], positions: list[int], parent: Listing
    ) -> None:
        """Fill `items` at these positions with the stored item of each value, adding new ones."""
        for at in positions:
            items[at] = self.cached(values[at])
        if not parent.whole:
            self.guard.place_unnamed(values, items, parent.items)
        unknown = [at for at in positions if items[at] is None]
        stored: dict[str | None, list[Item]] = {}
        for item in self.thread.with_keys({key_of(values[at]) for at in unknown} - {""}):
            stored.setdefault(item.key, []).append(item)
        carried = {} if parent.whole else {i.key: i for i in parent.items if i.is_erased_message}
        end = parent.items[-1] if carried else None
        ends_at = items.index(end) if carried and end in items else len(items)
        for at in unknown:
            value, key = values[at], key_of(values[at])
            kinds = (REMOVAL,) if kind_of(value) == REMOVAL else MESSAGES
            versions = stored.get(key, [])
            live = [item for item in versions if item.shape is None and item.kind in kinds]
            live = self.thread.loaded(live[-VERSIONS:])
            items[at] = (
                self.cached(value)
                or self.guard.erased_version(value, versions, carried.get(key), at > ends_at)
                or (self.is_source and self.guard.late_source(value))
                or self.store(value, live or parent.items[at : at + 1])
            )
            ends_at = min(at, ends_at) if items[at] is end else ends_at

    def cached(self, value: Any) -> Item | None:
        state = msg.state_of(value) if isinstance(value, BaseMessage) else value
        return next((item for item in self.versions(value) if equal(item.state, state)), None)

    def versions(self, value: Any) -> list[Item]:
        identity: Hashable = key_of(value) or msg.content_key(value)
        found = self.thread.cache.versions.get(identity, [])
        if self.is_source and not isinstance(identity, str):
            # An input with no id gets a new item, unless it repeats a message that the state holds.
            # Otherwise erasing one "yes" would erase every earlier input that said the same.
            held = (m.holdings().items() for m in self.thread.cache.manifests.values())
            holes = [ranges for each in held for name, h in each if name != START for ranges in h]
            return [item for item in found if fmt.includes(holes, item.number)]
        return found[-VERSIONS:][::-1]

    def store(self, value: Any, earlier: list[Item]) -> Item:
        thread = self.thread
        value = self.guard.message(value, earlier)
        body = thread.dumps(value)
        if versions := self.versions(value):
            # A tuple in a message loads as a list, so a stored twin may be equal only in its bytes.
            same = (item for item in versions if item.body == body)
            if known := next(same, None) or self.cached(thread.loads(body)):
                return known
        kind = kind_of(value)
        if kind != REMOVAL and (newer := self.guard.superseding(key_of(value), earlier)):
            return newer
        if not thread.row.has_reasoning:
            thread.row.notice(reasoning=without_reasoning(value) is not value)
        lane = OTHERS if kind == REMOVAL else DICTS if isinstance(value, dict) else OBJECTS
        return thread.add(lane, kind, key_of(value), body)


def kind_of(message: Any) -> str:
    if role(message) == "remove":
        return REMOVAL
    return SUMMARY if replaced_ids(message) else MESSAGE
