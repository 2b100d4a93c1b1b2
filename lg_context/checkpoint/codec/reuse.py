"""Giving a run the message objects of an earlier run, once nobody else can reach them.

Each run needs objects of its own, because a node may change a message in place. Making thousands
on every turn, and collecting them again, would be most of a long thread's turn. So they are kept in
batches. A batch is given out again only if it still equals what is stored, and if its reference
counts show that no run and no caller still holds any message of it, or any part of one.
"""

from collections.abc import Iterator
from sys import getrefcount
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.checkpoint.items import Item
from lg_context.upstream.run_loop import collect_finished_steps
from lg_context.values import ATOMS, clone, equal

SIZE = 64
"""Messages in a batch. Those left over at the end of a list are copied for every run."""
COPIES = 2
"""Copies kept of a batch. A caller often holds the last turn's result while the next turn runs."""
WORTH_COLLECTING = 2
"""If this many batches seem to be in use, collecting garbage is quicker than copying them."""


class Batch:
    def __init__(self, items: list[Item]) -> None:
        self.items = items
        self.messages = [copy_of(item) for item in items]
        self.fields = list(map(vars, self.messages))
        self.stored = [vars(item.value) for item in items]
        self.extras = [message.model_extra for message in self.messages]
        self.parts = [*self.messages, *self.extras, *_mutable_parts(self.fields)]
        self.is_plain = all(type(part) in (dict, list) for part in self.parts[SIZE:]) and not any(
            message.__pydantic_private__ or message.model_extra for message in self.messages
        )
        """Whether it is free of extra fields and foreign objects, where a change could hide."""
        self.counts = list(map(getrefcount, self.parts))
        self.field_counts = sum(map(getrefcount, self.fields))

    def is_unchanged(self) -> bool:
        # Pydantic may give a message a new dict of fields, which lowers the count of its old one.
        has_same_dicts = sum(map(getrefcount, self.fields)) == self.field_counts
        return has_same_dicts and not any(self.extras) and equal(self.fields, self.stored)

    def is_free(self) -> bool:
        return list(map(getrefcount, self.parts)) == self.counts


Batches = dict[int, list[Batch]]
"""The copies of each batch, by the number of its first item."""


def copy_of(item: Item) -> Any:
    """A deep copy of an item's value, made several times faster than by Pydantic."""
    if not isinstance(message := item.value, BaseMessage) or message.__pydantic_private__:
        return clone(message)
    twin = object.__new__(type(message))
    twin.__setstate__(
        {
            "__dict__": clone(vars(message)),
            "__pydantic_extra__": clone(message.model_extra),
            "__pydantic_private__": None,
            "__pydantic_fields_set__": set(message.model_fields_set),
        }
    )
    return twin


def copies_of(batches: Batches, items: list[Item]) -> list[Any]:
    """The values of these live items, as objects that nobody else holds."""
    groups = list(_groups(items))
    found = [_free(batches, group) for group in groups]
    if found.count(None) >= WORTH_COLLECTING and batches and collect_finished_steps():
        found = [batch or _free(batches, group) for batch, group in zip(found, groups, strict=True)]
    values: list[Any] = []
    for batch, group in zip(found, groups, strict=True):
        values += batch.messages if batch else _new(batches, group)
    return values + [copy_of(item) for item in items[len(values) :]]


def unchanged(batches: Batches, values: list[Any], items: list[Item], *, trusted: bool) -> int:
    """How many of the first values are objects that were given out for these items, unchanged.

    If `trusted`, nothing can have changed them yet, so they are not compared field by field.
    """
    count = 0
    for group in _groups(items[: len(values)]):
        copies = batches.get(group[0].number, ())
        batch = next((batch for batch in copies if batch.messages[0] is values[count]), None)
        if not batch or (batch.items, batch.messages) != (group, values[count : count + SIZE]):
            break
        if not (trusted or batch.is_unchanged()):
            break
        count += SIZE
    return count


def _groups(items: list[Item]) -> Iterator[list[Item]]:
    return (items[start : start + SIZE] for start in range(0, len(items) - SIZE + 1, SIZE))


def _free(batches: Batches, group: list[Item]) -> Batch | None:
    copies = batches.get(group[0].number, ())
    return next((b for b in copies if b.items == group and b.is_free() and b.is_unchanged()), None)


def _new(batches: Batches, group: list[Item]) -> list[Any]:
    if not all(isinstance(item.value, BaseMessage) for item in group):
        return list(map(copy_of, group))
    if (batch := Batch(group)).is_plain:
        batches[group[0].number] = [batch, *batches.get(group[0].number, ())][:COPIES]
    return batch.messages


def _mutable_parts(containers: list[Any]) -> list[Any]:
    """The containers, and every value nested in their dicts and lists that is not a scalar."""
    found = list(containers)
    for container in found:
        if type(container) in (dict, list):
            inner = container.values() if type(container) is dict else container
            found += [part for part in inner if type(part) not in ATOMS]
    return found
