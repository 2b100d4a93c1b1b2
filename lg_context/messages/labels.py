"""Redacting a checkpoint's metadata so that `where` still finds the user whom it names."""

import re
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from lg_context.messages.matching import EMAIL

_NAMES_SOMEONE = re.compile(r"id$|user|owner|mail|customer|account|tenant", re.I)
_PSEUDONYM = re.compile(r"\[redacted [0-9a-f]{32}]")


def redacted_label(key: str, value: Any, redact: Callable[[Any], Any]) -> Any:
    """The value redacted, or if it has a match and may be someone's id, its `pseudonym`."""
    if isinstance(value, str) and _PSEUDONYM.fullmatch(value):
        return value
    if (new := redact(value)) is value or not isinstance(value, str | int):
        return new
    return pseudonym(value) if _NAMES_SOMEONE.search(key) or EMAIL.fullmatch(str(value)) else new


def pseudonym(value: str | int) -> str:
    return f"[redacted {sha256(str(value).encode(errors='replace')).hexdigest()[:32]}]"
