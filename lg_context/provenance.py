"""Which messages a derived text came from: the one place where nodes and checkpointers meet.

Text that was made from messages can be in four places, and an erasure reaches each. In the state it
is a `Derived` record. In a `persist=True` summary, the message lists its sources under `REPLACES`.
In another database, that is a `Holder`, which a node names to the checkpointer's `link`. In this
process's memory, its owner is a `Listener`.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NotRequired, Protocol, TypedDict, TypeGuard, cast
from uuid import uuid4
from weakref import WeakSet, WeakValueDictionary

from lg_context.values import map_parts

REPLACES = "lg_context_replaces"
OURS = "lg_context"
"""A key of `additional_kwargs` on each message that we wrote. Its value says what kind it is."""
PLAN = "lg_context"
"""The channel that holds the plan, and the key of our figures in a reply's metadata."""
TOOLS_THREAD = "6c672d63-6f6e-7465-7874-2d746f6f6c73"
"""The id of the thread that holds no chat, but the lists of tools that agents' threads share."""
VECTORS = "lg_context-vectors-"
"""The prefix of the namespaces in which each checkpoint is a batch of recall's vectors."""

LEADING = "leading:"
"""The prefix of our ids for messages that other middleware puts before the chat at each call."""
STAND_IN = "erased:"
"""Before an erased message's id, this makes the id of the empty message that holds its place."""


class Derived(TypedDict):
    """Text made from the messages whose ids are `sources`.

    A record is plain data and is never changed in place: other text gets another id. Once a
    source is erased, the record reads back as `erased(record)`, and its owner rebuilds it.
    """

    lg_context_derived: str
    sources: list[str]
    text: str | None
    checksum: NotRequired[int]
    """Of the sources' texts, to notice an edit. Being in the record, it is erased with it."""
    kind: NotRequired[str]


def derive(text: str, sources: Iterable[str], **more: Any) -> Derived:
    record = {"lg_context_derived": uuid4().hex, "sources": list(sources), "text": text, **more}
    return cast(Derived, record)


def is_derived(value: Any) -> TypeGuard[Derived]:
    return isinstance(value, dict) and "lg_context_derived" in value


def erased(record: Derived) -> Derived:
    return {"lg_context_derived": record["lg_context_derived"], "sources": [], "text": None}


def without_records(value: Any, is_doomed: Callable[[Derived], bool]) -> Any:
    """The value with those of its derived records erased, at any depth."""
    if is_derived(value):
        return erased(value) if is_doomed(value) else value
    return map_parts(value, lambda part: without_records(part, is_doomed))


class UnloadableError(ValueError):
    """With the text redacted, a class of the application's would refuse the thread's state."""


class Holder(Protocol):
    """A database other than the checkpointer's that keeps text derived from threads."""

    @property
    def address(self) -> str:
        """`kind:location`, by which another process can open it. Never holds a password."""

    def erase(
        self,
        thread_id: str,
        *,
        message_ids: Collection[str] | None = None,
        text: Any = None,
        dry_run: bool = False,
    ) -> int:
        """Erase and count the thread's entries made from these messages or holding this text.

        `text` is as for `purge`. With neither, erase all of the thread's entries.
        Blocks, and raises unless they are gone.
        """


open_holders: WeakValueDictionary[str, Holder] = WeakValueDictionary()


def reach(address: str) -> Holder:
    """The holder at `address`: the one that is open in this process, or else a newly opened one."""
    if (holder := open_holders.get(address)) is not None:
        return holder
    from importlib.metadata import entry_points

    kind, _, location = address.partition(":")
    return entry_points(group="lg_context.holders")[kind].load()(location)  # type: ignore[no-any-return]


class Listener(Protocol):
    """Something in this process that indexes threads' text."""

    def thread_erased(self, thread_id: str) -> None:
        """Some of the thread's text was erased: drop what was made from the thread."""


listeners: WeakSet[Listener] = WeakSet()
