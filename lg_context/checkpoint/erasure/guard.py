"""Keeping out what was erased, when a run that read the thread before the erasure writes it again.

A message that is added again on purpose, under the same id, must still be stored.
"""

from typing import Any

from lg_context.checkpoint.codec import messages as msg
from lg_context.checkpoint.codec import templates
from lg_context.checkpoint.erasure import copies
from lg_context.checkpoint.items import DERIVED, MESSAGE, OTHERS, REMOVAL, Item, Listing
from lg_context.checkpoint.thread import Thread
from lg_context.messages.redaction import PLACEHOLDER, Redactor, recover
from lg_context.provenance import Derived
from lg_context.values import strings


class Guard:
    def __init__(
        self,
        thread: Thread,
        checkpoint_id: str | None = None,
        texts: set[str] | None = None,
        *,
        erase_superseded: bool = False,
    ) -> None:
        """`texts` are those this process knows were purged. With no checkpoint, all may pass."""
        state = thread.state
        self.thread, self.erase_superseded = thread, erase_superseded
        self.texts = set() if texts is None else texts
        self.active = checkpoint_id is not None
        self.behind = checkpoint_id is not None and (
            state.purged_at is not None or checkpoint_id < state.fence
        )
        self.late = checkpoint_id is not None and checkpoint_id < state.fence
        self.caught = False
        """Whether the run was seen to hold something erased."""

    def erased_version(
        self, value: Any, versions: list[Item], parent: Listing, items: list[Item], at: int
    ) -> Item | None:
        """The erased item that `value`, at `items[at]`, is a stale copy of or a stand-in for."""
        if (
            not msg.field(value, "id")
            and self.late
            and copies.is_copy(value, self.thread.cache.traces)
        ):
            return self.thread.add(OTHERS, MESSAGE, "", None, msg.shape_of(value))
        is_removal = msg.type_of(value) == "remove"
        erased = [i for i in versions if i.shape is not None and i.kind != DERIVED]
        if is_removal:
            return (
                None
                if any(i.is_live_message for i in versions)
                else self.spent_removal(value, erased)
            )
        if not (erased := [item for item in erased if item.kind != REMOVAL]):
            return None
        numbers = {item.number for item in erased}
        carried = (
            None if parent.whole else next((i for i in parent.items if i.number in numbers), None)
        )
        item = carried or self.thread.loaded(erased[-1:])[0]
        if msg.is_stand_in(value):
            return item
        # A run that read the parent after the erasure can only have appended the message.
        stale = self.active and parent.items[-1] not in items[:at] if carried else self.behind
        self.caught |= stale
        return item if stale else None

    def spent_removal(self, value: Any, erased: list[Item]) -> Item | None:
        """A RemoveMessage whose target is erased is erased too: replaying it would fail."""
        if not erased or (not self.behind and not msg.is_stand_in(value)):
            return None
        return self.thread.add(OTHERS, REMOVAL, erased[0].key, None)

    def superseding(self, key: str, earlier: list[Item]) -> Item | None:
        """The version that replaced this message, if superseded ones are to be erased."""
        late = self.erase_superseded and self.behind and self.thread.state.purged_at is None
        return earlier[-1] if late and key and earlier and earlier[-1].key == key else None

    def keeps(self, previous: Item) -> bool:
        """Whether a value that differs from the stored one of its version predates a redaction."""
        stale = (
            self.behind
            and bool(self.thread.state.redacted_lengths)
            and (
                type(previous.value) in (int, float)
                or any(PLACEHOLDER in text for text in strings(previous.value))
            )
        )
        self.caught |= stale
        return stale

    def screen(self, kind: str, value: Any, may_copy_messages: bool) -> Any:
        traces = self.thread.cache.traces
        if self.late and may_copy_messages and traces:
            value = templates.edit(kind, value, lambda part: copies.without(part, traces))
        return templates.edit(kind, value, self.redact)

    def redact(self, value: Any, earlier: list[Item] | None = None) -> Any:
        lengths = self.thread.state.redacted_lengths
        if not self.behind or not lengths:
            return value
        plain = self.thread.loads(self.thread.dumps(value))
        for item in earlier or ():
            if text := recover(item.value, plain, lengths):
                self.texts.add(text)
        if not self.texts:
            return value
        redacted = Redactor(self.texts)(
            plain, lambda text: bool(self.thread.with_keys([msg.key_for(text)]))
        )
        self.caught |= redacted is not plain
        return value if redacted is plain else redacted

    def outdates(self, record: Derived) -> bool:
        """Whether a record that is new to the thread may have been made from erased text."""
        state = self.thread.state
        if self.behind and (state.redacted_lengths or self.erase_superseded):
            return True
        if not state.fence and state.purged_at is None:
            return False
        erased = self.thread.erased_keys().intersection(map(msg.key_for, record["sources"]))
        versions = [] if self.behind else self.thread.with_keys(erased)
        return bool(erased - {item.key for item in versions if item.is_live_message})
