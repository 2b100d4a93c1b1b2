"""The application's own objects that hold messages, such as a Pydantic model or a dataclass.

Their validators and constructors must never run with the messages cut out. So such an object is
first taken apart as its serializer would do it, and the messages are cut from those parts. It is
put together only when they are back.
"""

import copy
from contextlib import suppress
from typing import Any
from uuid import UUID

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol
from pydantic import BaseModel

from lg_context.checkpoint.codec.verbatim import Opaque, Sealed, Verbatim
from lg_context.messages.fields import is_message
from lg_context.provenance import is_derived
from lg_context.values import parts, walk, with_parts

CONTAINERS = ("builtins", "collections", "langgraph.types", "langgraph.checkpoint.serde.types")
"""The classes of these modules have no validators, and so can be rebuilt with parts left out."""
REDUCED = "__lg_context_reduced__"


def is_container(value: Any) -> bool:
    return type(value).__module__ in CONTAINERS


def holds_messages(value: Any) -> bool:
    return any(is_message(part) or is_derived(part) for part in walk(value))


def opened(value: Any, serde: SerializerProtocol) -> Any:
    """The value taken apart as LangGraph's serializer does it, or None with another serializer."""
    codec = Verbatim(serde)
    with suppress(Exception):  # A serializer of the user's may fail on the probe in any way.
        if isinstance(closed(UUID(int=0), serde), UUID | Sealed):
            return _without_computed(value, codec.unpack(codec.pack(value)))
    return None


def closed(value: Any, serde: SerializerProtocol) -> Any:
    """Undo `opened`. The user's serializer builds the objects, so that its allowlist applies."""
    packed = Verbatim(serde).pack(value)
    shallow = ormsgpack.unpackb(packed, ext_hook=ormsgpack.Ext, option=ormsgpack.OPT_NON_STR_KEYS)
    return serde.loads_typed(serde.dumps_typed(shallow))


def _without_computed(live: Any, stored: Any) -> Any:
    """Drop computed fields from `stored`. They may quote a message, and loading restores them."""
    if is_message(live) or not (inner := parts(live)):
        return stored
    fields = parts(stored)
    if isinstance(live, BaseModel) and isinstance(stored, dict | Opaque):
        for name in type(live).model_computed_fields:
            (stored if isinstance(stored, dict) else vars(stored)).pop(name, None)
    for key in inner.keys() & fields.keys():
        _without_computed(inner[key], fields[key])
    return stored


def reduced(value: Any, serde: SerializerProtocol) -> Any:
    """The parts that `pickle` would store, if the serializer pickles. Otherwise the value."""
    with suppress(Exception):
        if serde.loads_typed(serde.dumps_typed(object)) is object:
            recipe = value.__reduce_ex__(4)
            # The fourth and fifth parts of `__reduce_ex__`'s tuple are single-use iterators.
            items = {at: list(part) for at, part in enumerate(recipe) if at in (3, 4) and part}
            return {REDUCED: with_parts(list(recipe), items)}
    return value


def rebuilt(value: Any) -> Any:
    """Rebuild an object from the parts that `reduced` gave. Any other value is returned as is."""
    if type(value) is not dict or REDUCED not in value:
        return value

    class Recipe:
        def __reduce_ex__(self, protocol: Any) -> Any:
            return tuple(value[REDUCED])

    return copy.copy(Recipe())
