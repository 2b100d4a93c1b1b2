"""Digests that are the same in every process and release."""

import json
from hashlib import sha256
from typing import Any

from pydantic import BaseModel


def digest(*values: Any) -> bytes:
    return sha256(encode(values)).digest()[:16]


def encode(value: Any) -> bytes:
    return _ENCODER.encode(value).encode()


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, type) and issubclass(value, BaseModel):
        return value.model_json_schema()
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    # A repr with a memory address only causes a miss. Ignoring the value could cause a wrong hit.
    return repr(value)


_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_plain)
