"""Keeping out what was erased, when a run that read the thread before the erasure writes it again.

A message that is added again on purpose, under the same id, must still be stored. For a graph's run
we know which erasures came after it read the thread. Any other writer is judged by the age of the
checkpoint that it builds on, and by whether it still holds what that checkpoint has lost.
"""

from functools import partial
from typing import Any

from lg_context.checkpoint.codec import messages as msg
from lg_context.checkpoint.codec import templates
from lg_context.checkpoint.erasure import copies, screening
from lg_context.checkpoint.erasure.runs import Run
from lg_context.checkpoint.items import MESSAGE, OTHERS, PACKED, REMOVAL, Item
from lg_context.checkpoint.thread import Thread
from lg_context.messages.fields import role
from lg_context.messages.kinds import is_stand_in
from lg_context.messages.matching import Matcher
from lg_context.messages.reasoning import without_reasoning
from lg_context.messages.redaction import Redactor, recover
from lg_context.messages.targets import Target
from lg_context.provenance import PLAN, Derived
from lg_context.upstream.channels import RESUME, is_internal


class Guard:
    def __init__(
        self,
        thread: Thread,
        run: Run | None = None,
        at: str | None = None,
        under: str = "",
        *,
        is_current: bool = False,
    ) -> None:
        """`at` is the id of the checkpoint being written or written to, and `under` its parent's.

        With no `at`, nothing is kept out. A writer that `is_current` has seen all removals.
        """
        row = thread.row
        self.thread, self.run, self.at, self.is_current = thread, run, at, is_current
        self.texts: set[Target] = run.texts if run else set()
        self.unredacted = not self.knows(row.last_redaction, at if run else under or at)
        """Whether the writer may hold a text that was redacted."""
        self.unpurged = run is not None and not self.knows(row.last_purge, at)
        """Whether the run may hold something purged, which its replies' reasoning could repeat."""
        self.superseded = not self.knows(row.last_supersession, at)
        """Whether the writer may hold an old version of a message, erased when it was edited."""
        self.caught = False
        """Whether the writer was seen to hold something erased."""
        self.recovered: set[str] = set()
        """Texts that another process purged, found by comparing new values with stored ones."""

    def knows(self, erasure: int, checkpoint_id: str | None) -> bool:
        """Whether the writer is sure to hold nothing that this erasure destroyed."""
        if checkpoint_id is None or not erasure:
            return True
        if self.run:
            return self.run.knows(erasure, checkpoint_id)
        return checkpoint_id >= self.thread.row.fence

    def knows_of(self, erased: Item) -> bool:
        return self.is_current or self.knows((erased.shape or {}).get("erasure", 0), self.at)

    def has_seen(self, erasure: int) -> bool:
        """Whether the writer read the thread after an erasure, and has not shown otherwise."""
        return self.knows(erasure, self.at) and bool(self.run or not self.caught)

    @property
    def redactor(self) -> Redactor:
        return Redactor(self.texts, lambda text: bool(self.thread.with_keys([msg.key_for(text)])))

    @property
    def is_behind(self) -> bool:
        """Whether any erasure at all may be unknown to the writer."""
        count = self.thread.row.erasures
        unknown = range(self.run.erasures + 1, count + 1) if self.run else [count]
        return self.unredacted or not all(self.knows(erasure, self.at) for erasure in unknown)

    def erased_version(
        self, value: Any, versions: list[Item], carried: Item | None, is_appended: bool
    ) -> Item | None:
        """The erased item that a message is a stale copy of, or a stand-in for.

        Args:
            versions: The items with the message's id.
            carried: The erased one among them that is in the parent checkpoint's list.
            is_appended: Whether the message comes after everything in that list.
        """
        erased = [item for item in versions if item.is_erased_message]
        if role(value) == "remove":
            return self.spent_removal(value, versions, erased)
        if not erased:
            return self.purged_unstored(value)
        item = carried or self.thread.loaded(erased[-1:])[0]
        if is_stand_in(value):
            return item
        if carried and not self.run:
            # Whoever read the parent after the erasure can only have appended the message.
            stale = self.at is not None and not is_appended
        else:
            stale = not self.knows_of(item)
        self.caught |= stale
        return item if stale else None

    def place_unnamed(self, values: list[Any], items: list[Any], parent: list[Item]) -> None:
        """Match id-less messages to erased items by position, if a run has the whole old list."""
        pairs = list(zip(items, parent, strict=False))
        if not self.run or len(pairs) < len(parent):
            return
        if all(item is old for item, old in pairs if old.shape is None):
            for at, old in enumerate(parent):
                if old.is_erased_message and not msg.key_of(values[at]) and not self.knows_of(old):
                    items[at], self.caught = old, True

    def purged_unstored(self, value: Any) -> Item | None:
        """An erased item for a message that was purged before the run had stored it."""
        if not self.run or (key := msg.key_of(value)) not in self.run.message_ids:
            return None
        self.caught = True
        shape = msg.shape_of(value) | {"purged": True, "erasure": self.run.erasures + 1}
        return self.thread.add(OTHERS, MESSAGE, key, None, shape)

    def late_source(self, value: Any) -> Item | None:
        """An erased item for a raw input that arrives after its message was already erased."""
        traces = self.thread.cache.traces.get(self.at or "")
        if traces and not msg.key_of(value) and copies.is_source(value, traces):
            return self.thread.add(OTHERS, MESSAGE, "", None, msg.shape_of(value))
        return None

    def without_late_source(self, channel: str, kind: str, value: Any) -> Any:
        traces = self.thread.cache.traces.get(self.at or "")
        if not traces or (is_internal(channel) and channel != RESUME):
            return value
        return templates.edit(kind, value, copies.without_source(channel, channel, traces))

    def spent_removal(self, value: Any, versions: list[Item], erased: list[Item]) -> Item | None:
        """An erased item for a RemoveMessage whose target is erased, as replaying it would fail."""
        if not erased or any(item.is_live_message for item in versions):
            return None
        if self.knows_of(erased[-1]) and not is_stand_in(value):
            return None
        return self.thread.add(OTHERS, REMOVAL, erased[0].key, None)

    def superseding(self, key: str, earlier: list[Item]) -> Item | None:
        """The stored newer version of a message, if the writer may hold a superseded one."""
        is_edit = key and earlier and earlier[-1].key == key
        return earlier[-1] if self.superseded and is_edit else None

    def keeps(self, previous: Item, value: Any) -> bool:
        """Whether to keep the stored value, as the writer's may differ only by a redacted text."""
        if self.unredacted:
            self.learn(previous.value, value)
            self.caught = True
        return self.unredacted

    def message(self, value: Any, earlier: list[Item]) -> Any:
        """The message without anything purged since the writer read the thread. `earlier` are its
        stored versions, from which another process's redactions can be worked out."""
        if self.unpurged:
            plain = without_reasoning(value)
            self.caught |= plain is not value
            value = plain
        for item in earlier if self.unredacted else ():
            self.learn(item.value, value)
        value = self.redact(value)
        return value if self.at is None else screening.of_message(self.thread, self.run, value)

    def learn(self, stored: Any, value: Any) -> None:
        texts = recover(stored, value, self.thread.row.redacted_lengths)
        self.recovered |= {text for text in texts if not Matcher(self.texts).holds(text)}
        self.texts |= texts

    def value(self, channel: str, kind: str, value: Any) -> Any:
        """The value or template, without any text that was purged since the writer read it."""
        value = templates.edit(kind, value, lambda part: self.redact(part, channel, kind))
        if self.at is None:
            return value
        return templates.edit(kind, value, partial(screening.of_value, self.thread, channel, kind))

    def redact(self, value: Any, channel: str = "", kind: str = "") -> Any:
        if not (self.unredacted and self.texts):
            return value
        thread = self.thread
        # Only the stored form shows all that would be stored, such as an exception's text.
        plain = value if kind == PACKED else thread.loads(thread.dumps(value))
        redacted = self.redactor.cautious(plain) if channel == PLAN else self.redactor(plain)
        self.caught |= redacted is not plain
        return value if redacted is plain else redacted

    def outdates(self, record: Derived) -> bool:
        """Whether a record that is new to the thread may have been made from erased text."""
        if self.superseded or (self.unredacted and (self.run or self.caught)):
            return True
        if self.at is not None and screening.withholds(self.thread, self.run, record):
            return True
        if not self.thread.row.erasures:
            return False
        versions = self.thread.with_keys(set(map(msg.key_for, record["sources"])))
        live = {item.key for item in versions if item.is_live_message}
        erased = (item for item in versions if item.is_erased_message)
        return any(item.key not in live or not self.knows_of(item) for item in erased)
