"""A serializer for rewriting stored values exactly, without the application's classes.

LangGraph's own turns an object whose class it cannot or may not import into a plain dict, and
writing that back would change the user's state for good.
"""

from collections import deque
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import ormsgpack
from langchain_core import messages as stock
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send

from lg_context.checkpoint.codec.messages import CLASSES
from lg_context.messages.fields import is_message
from lg_context.upstream import beta, serializer
from lg_context.values import Label

MODULE_BYTES = 27  # An object's bytes start with its module's name, after a short header.
MESSAGES = 20_000  # Decoded messages to cache. A longer thread converts more slowly.
NO_TEXT = {"uuid", "datetime", "zoneinfo"}
WITH_FIELDS = (serializer.KEYWORDS, serializer.PYDANTIC_V1, serializer.PYDANTIC_V2)
WRAPPERS = ("builtins", "collections", "decimal", "ipaddress", "pydantic")
"""An object stored with one argument is taken for an `Enum` member, unless from these modules."""


class Opaque(SimpleNamespace):
    """Represents an object whose class is not imported, by its fields or its one `argument`."""

    _code: int
    _header: tuple[Any, ...]
    _has_fields: bool


class Sealed:
    """The stored bytes of an object that holds no text, such as a date or an array."""

    __slots__ = ("stored",)

    def __init__(self, code: int, data: bytes) -> None:
        self.stored = code, data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sealed) and self.stored == other.stored


@lru_cache(maxsize=1024)
def opaque_class(code: int, header: tuple[Any, ...], has_fields: bool) -> type[Opaque]:
    module, name = header[:2]
    is_member = code == serializer.ONE_ARGUMENT and not module.startswith(WRAPPERS)
    fields = {"_code": code, "_header": header, "_has_fields": has_fields, "__module__": module}
    return type(name, (Opaque, Label) if is_member else (Opaque,), fields)


@lru_cache(maxsize=1024)
def message_class(module: str, name: str, type_: str) -> type[BaseMessage]:
    """A class with the name of the application's message class, which need not be importable."""
    return type(name, (CLASSES.get(type_, BaseMessage),), {"__module__": module})


class Verbatim:
    def __init__(self, serde: SerializerProtocol) -> None:
        self.serde = serde
        # Stock checkpoints repeat each message many times, and it need be decoded only once.
        self.message = lru_cache(maxsize=MESSAGES)(self.revive)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        if obj is None or isinstance(obj, bytes | bytearray):
            return self.serde.dumps_typed(obj)
        try:
            return "msgpack", self.pack(obj)
        except ormsgpack.MsgpackEncodeError:
            # MessagePack cannot hold it, so the user's serializer had pickled it.
            return self.serde.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return self.unpack(data[1]) if data[0] == "msgpack" else self.serde.loads_typed(data)

    def pack(self, obj: Any) -> bytes:
        return ormsgpack.packb(obj, default=self.extend, option=serializer.OPTIONS)

    def unpack(self, data: bytes) -> Any:
        return ormsgpack.unpackb(data, ext_hook=self.hook, option=ormsgpack.OPT_NON_STR_KEYS)

    def hook(self, code: int, data: bytes) -> Any:
        is_stock_message = b"langchain_core.messages." in data[:MODULE_BYTES]
        return self.message(code, data) if is_stock_message else self.revive(code, data)

    def revive(self, code: int, data: bytes) -> Any:
        if code == serializer.DELTA_SNAPSHOT:
            return beta.snapshot(self.unpack(data))
        if code == serializer.TRANSCRIPT:
            return serializer.unpack(code, data)
        if code > serializer.PYDANTIC_V2:
            return Sealed(code, data)
        module, name, payload, *rest = self.unpack(data)
        if module in NO_TEXT:
            return Sealed(code, data)
        if (module, name) == ("langgraph.types", "Send"):
            send = Send(payload[0], payload[1])
            send.timeout = payload[2] if len(payload) > 2 else None
            return send
        # A deque is really built, since it may hold messages that a template finds by index.
        if (module, name) == ("collections", "deque"):
            return deque(payload)
        # A RootModel is stored as its bare value, which need not be a dict of names.
        named = isinstance(payload, dict) and all(isinstance(key, str) for key in payload)
        has_fields = code in WITH_FIELDS and named
        if has_fields and "additional_kwargs" in payload and "content" in payload:
            return self.revive_message(module, name, payload)
        cls = opaque_class(code, (module, name, *rest), has_fields)
        return cls(**payload) if has_fields else cls(argument=payload)

    @staticmethod
    def revive_message(module: str, name: str, fields: dict[str, Any]) -> BaseMessage:
        known = getattr(stock, name, None) if module.startswith(stock.__name__) else None
        cls = known or message_class(module, name, fields["type"] if is_message(fields) else "")
        return cls.model_construct(**fields)

    def extend(self, obj: Any) -> Any:
        if isinstance(obj, Sealed):
            return ormsgpack.Ext(*obj.stored)
        if isinstance(obj, Opaque):
            module, name, *rest = obj._header
            payload = vars(obj) if obj._has_fields else obj.argument
            return ormsgpack.Ext(obj._code, self.pack([module, name, payload, *rest]))
        if isinstance(obj, BaseMessage):
            cls, fields = type(obj), {**vars(obj), **(obj.model_extra or {})}
            packed = self.pack([cls.__module__, cls.__name__, fields, "model_validate_json"])
            return ormsgpack.Ext(serializer.PYDANTIC_V2, packed)
        if type(obj) is deque:
            packed = self.pack(["collections", "deque", list(obj)])
            return ormsgpack.Ext(serializer.ONE_ARGUMENT, packed)
        if beta.is_snapshot(obj):
            return ormsgpack.Ext(serializer.DELTA_SNAPSHOT, self.pack(obj.value))
        if isinstance(obj, Send):
            args = [obj.node, obj.arg, *([] if obj.timeout is None else [obj.timeout])]
            packed = self.pack(["langgraph.types", "Send", args])
            return ormsgpack.Ext(serializer.ARGUMENTS, packed)
        return serializer.pack(obj)


def verbatim(serde: SerializerProtocol) -> SerializerProtocol:
    if type(serde) is EncryptedSerializer:
        return EncryptedSerializer(serde.cipher, verbatim(serde.serde))
    return Verbatim(serde) if type(serde) is JsonPlusSerializer else serde
