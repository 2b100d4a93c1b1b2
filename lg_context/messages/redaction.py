"""Replacing a text wherever a value holds it, and leaving the value's structure alone."""

import json
import re
from collections.abc import Callable, Collection
from typing import Any

from lg_context.messages.fields import SPEAKERS, call_ids, field, is_message
from lg_context.values import ATOMS, check_depth, parts, strings, with_parts

PLACEHOLDER = "[redacted]"
MIN_BYTES = 4
FIELD = re.compile("[a-z_]+")
# Words that, standing alone, are a message's grammar and not what it says.
GRAMMAR = SPEAKERS | set(
    "content role type name args text tool_call tool_calls tool_call_id tool_use input arguments "  # noqa: SIM905
    "image image_url file reasoning thinking success error status messages list sources "
    "input_tokens output_tokens total_tokens lg_context_derived lg_context_replaces "
    "__overwrite__".split()
)


def check_text(text: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"text must be a string, not {type(text).__name__}.")
    if len(text.strip().encode(errors="replace")) < MIN_BYTES:
        raise ValueError(
            f"Text of under {MIN_BYTES} bytes would match all over the thread. "
            "Pass more of it, or pass message_ids."
        )
    if text in PLACEHOLDER:
        raise ValueError(f"The text is part of {PLACEHOLDER}, which replaces it. Pass more of it.")


class Redactor:
    """Replaces texts with a placeholder, also where they are escaped as in JSON or an error."""

    def __init__(self, texts: Collection[str]) -> None:
        self.texts = set(texts)
        spellings = {
            spelling
            for text in texts
            for quoted in (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text))
            for spelling in (text, quoted[1:-1])
        }
        self.pattern = re.compile("|".join(map(re.escape, sorted(spellings, key=len)[::-1])))

    def sub(self, text: str) -> str:
        return self.pattern.sub(PLACEHOLDER, text)

    def is_field(self, key: Any) -> bool:
        """Redacting "mark" must not rename a key such as `is_marked`."""
        return isinstance(key, str) and key not in self.texts and bool(FIELD.fullmatch(key))

    def __call__(self, value: Any, is_id: Callable[[str], bool] = lambda text: False) -> Any:
        """`value` redacted: the same object if it held none of the texts."""

        def redact(part: Any, ids: Collection[Any], depth: int) -> Any:
            if isinstance(part, str):
                changed = self.sub(part)
                keep = changed == part or part in GRAMMAR or part in ids or is_id(part)
                return part if keep else changed
            if isinstance(part, bytes | bytearray):
                text = part.decode(errors="surrogateescape")
                changed = self.sub(text)
                return part if changed == text else changed.encode(errors="surrogateescape")
            if type(part) in ATOMS:
                return (
                    type(part)() if type(part) in (int, float) and str(part) in self.texts else part
                )
            check_depth(depth)
            ids = [*ids, *own_ids(part)]
            changes = {}
            for key, inner in parts(part).items():
                if (new := redact(inner, ids, depth + 1)) is not inner:
                    changes[key] = new
            part = with_parts(part, changes)
            if isinstance(part, dict):
                return with_keys(
                    part, [k if self.is_field(k) else redact(k, ids, depth + 1) for k in part]
                )
            return part

        return redact(value, (), 0)


def own_ids(value: Any) -> list[Any]:
    """The ids by which a message, a tool call or an interrupt is matched with others."""
    if is_message(value):
        return [field(value, "id"), field(value, "tool_call_id"), *call_ids(value)]
    if type(value).__name__ == "Interrupt" or is_tool_call(value):
        return [field(value, "id")]
    return []


def is_tool_call(value: Any) -> bool:
    return isinstance(value, dict) and {"name", "args", "id"} <= value.keys()


def with_keys(mapping: dict[Any, Any], keys: list[Any]) -> dict[Any, Any]:
    if all(new is old for new, old in zip(keys, mapping, strict=True)):
        return mapping
    renamed: dict[Any, Any] = {}
    for key, (old, value) in zip(keys, mapping.items(), strict=True):
        while key is not old and (key in renamed or key in mapping):
            key = f"{key}*"  # Two keys must not become one.
        renamed[key] = value
    return renamed


def recover(redacted: Any, original: Any, lengths: Collection[int]) -> str | None:
    """The text whose redaction turns a string of `original` into one of `redacted`.

    A purge stores nothing of its text but the length. This is how another process, whose run
    still holds the original, finds out what it must not write again.
    """
    for after, before in zip(strings(redacted), strings(original), strict=False):
        start = after.find(PLACEHOLDER)
        while start >= 0 and before[start:].startswith(PLACEHOLDER):
            start = after.find(PLACEHOLDER, start + 1)
        for length in lengths if start >= 0 else ():
            text = before[start : start + length]
            follows = after[start + len(PLACEHOLDER) :].partition(PLACEHOLDER)[0]
            rest = before[start + length :]
            fits = rest.startswith(follows) if after.count(PLACEHOLDER) > 1 else rest == follows
            if len(text) == length and before[:start] == after[:start] and fits:
                return text
    return None
