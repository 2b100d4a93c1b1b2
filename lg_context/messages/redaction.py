"""Replacing a text in a value's prose and data, and leaving the value's structure alone."""

import base64
import binascii
import json
import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from lg_context.messages.calls import is_call
from lg_context.messages.detectors import KINDS, Span, api_key, card, is_key_entry, is_other_number
from lg_context.messages.fields import is_message, is_pair, role
from lg_context.messages.matching import (
    BACKSLASHES,
    EMAIL,
    LONG_NUMBER,
    PLACEHOLDER,
    Matcher,
    fold,
    is_distinctive,
)
from lg_context.messages.targets import Finder, Target
from lg_context.values import check_depth, is_label, parts, strings, with_parts

# The fields of a message, a content block or a tool call that providers and code match on.
STRUCTURE = frozenset(
    """type role id tool_call_id call_id tool_use_id item_id file_id toolUseId status phase index
    mime_type media_type source_type format detail cache_control cachePoint signature
    encrypted_content encrypted_index usage usage_metadata token_usage model model_name
    model_provider finish_reason stop_reason lc_source lg_context lg_context_replaces""".split()  # noqa: SIM905
)
# Within these fields, `STRUCTURE` is spared too. Elsewhere a field of such a name is redacted.
NESTED = frozenset(
    """content tool_calls invalid_tool_calls tool_call_chunks additional_kwargs response_metadata
    function function_call extras value source image_url image document file input_audio audio
    annotations citations""".split()  # noqa: SIM905
)
UNLIKELY_BYTES = 8
"""A text of this many bytes does not turn up in a binary file by chance."""
PAYLOADS = ("base64", "data", "file_data", "bytes", "url", "image_url")
ATTACHMENT = re.compile(r"(?:input_)?(?:image(?:_url)?|file|document|audio|video|media)")
FIELD_NAME = re.compile("[A-Za-z_]+")
JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|-?\d[\d.eE+-]*|true|false|null')


class Redactor:
    """Call it on a value to get a copy with `texts` redacted, or the same object if none occurs.

    `is_id` tells whether a string is a message's id, which is kept since values may refer to it.
    """

    def __init__(
        self, texts: Collection[Target], is_id: Callable[[str], bool] = lambda string: False
    ) -> None:
        self.matcher, self.is_id = Matcher(texts), is_id
        # A pattern of the user's may match any id by chance, but an address never does.
        sure = [f if f in KINDS.values() else partial(_addresses, f) for f in self.matcher.finders]
        self.distinctive = Matcher([*filter(is_distinctive, self.matcher.texts), *sure])
        self.numbers = {
            re.sub(r"\D", "", t) for t in self.matcher.texts if LONG_NUMBER.fullmatch(t)
        }
        """The phone and card numbers among the texts, as digits alone."""
        self.left = 0
        """How many matches were not redacted, being inside longer words, ids, names or files."""
        self.remains = 0
        """How many of the `left` matches are surely the secret itself, and no coincidence."""
        self.lengths: set[int] = set()
        """The length, in characters, of each match that was replaced."""

    def __call__(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, str):
            return self.string(value)
        if isinstance(value, bytes | bytearray):
            return self.binary(value)
        if type(value) in (int, float):
            return type(value)() if self.is_number(str(value)) else value
        if is_label(value):
            return self.spare(value)
        check_depth(depth)
        if is_message(value) or is_call(value) or type(value).__name__ == "Interrupt":
            return self.envelope(value, depth)
        inner = dict(parts(value))
        if is_pair(value):
            inner.pop(next(iter(inner)))  # The role in ("user", "Hello").
        # Field names are not redacted, but one that equals a text may be data, so it is reported.
        if isinstance(value, dict):
            self.remains += sum(self.is_field_name(k) and k in self.matcher.texts for k in value)
        new = {key: self.entry(key, part, depth + 1) for key, part in inner.items()}
        return self.edited(value, new)

    def entry(self, key: Any, value: Any, depth: int) -> Any:
        """Redact a field's value. Its name may tell an API key, or that a number is no card."""
        if api_key in self.matcher.finders and is_key_entry(key, value):
            self.lengths.add(len(value))
            return PLACEHOLDER
        is_spared = card in self.matcher.finders and is_other_number(key, value)
        return value if is_spared and str(value) not in self.matcher.texts else self(value, depth)

    def is_in_id(self, id_: str) -> bool:
        """Whether an id is, or is built from, what is looked for, as `chat-ann@example.com` is."""
        if self.matcher.find(id_).spans == [(0, len(id_))] or self.distinctive.holds(id_):
            return True
        names = (re.escape(fold(text)) for text in self.distinctive.texts)
        return any(re.search(rf"(?<![^\W_]){name}(?![^\W_])", fold(id_)) for name in names)

    def in_receipt(self, string: str) -> str:
        new = self.string(string)
        return PLACEHOLDER if self.is_in_id(new) else new

    def cautious(self, value: Any) -> Any:
        """Redact only keys, long numbers and e-mail addresses, to spare the plan's own words."""
        return Redactor(self.distinctive.texts, self.is_id)(value)

    def is_number(self, number: str) -> bool:
        whole = number.removesuffix(".0")
        return number in self.matcher.texts or whole in self.numbers or self._is_whole_match(whole)

    def envelope(self, value: Any, depth: int) -> Any:
        """Redact a message, block or tool call, sparing the fields that providers match on."""
        if isinstance(value, list):
            return self.edited(value, dict(enumerate(self.block(v, depth + 1) for v in value)))
        if isinstance(value, str) or not (fields := parts(value)):
            return self(value, depth)
        check_depth(depth)
        new = {}
        for key, part in fields.items():
            if (key in STRUCTURE and not _is_prose(part)) or (
                key == "name" and _names_a_tool(value)
            ):
                self.spare(part)
            elif key == "name" and is_message(value):
                # A speaker's name is dropped, as providers refuse the placeholder's brackets in it.
                new[key] = part if self(part) is part else None
            elif key in PAYLOADS and (data := _decoded(key, part, fields)) is not None:
                self.attachment(data)
            elif key in NESTED and not (key == "value" and fields.get("type") != "non_standard"):
                new[key] = self.envelope(part, depth + 1)
            else:
                new[key] = self.entry(key, part, depth + 1)
        return self.edited(value, new)

    def block(self, block: Any, depth: int) -> Any:
        """Redact a content block. An attachment with a redacted URL is useless, so it goes."""
        new = self.envelope(block, depth)
        if new is not block and ATTACHMENT.fullmatch(str(parts(block).get("type"))):
            urls = {text for text in strings(block) if re.match(r"\w+://\S+$", text)}
            if urls.difference(strings(new)):
                return {"type": "text", "text": PLACEHOLDER}
        return new

    def edited(self, value: Any, new: dict[Any, Any]) -> Any:
        old = parts(value)
        value = with_parts(value, {key: part for key, part in new.items() if part is not old[key]})
        return _with_keys(value, list(map(self.key, value))) if isinstance(value, dict) else value

    def key(self, key: Any) -> Any:
        return self.spare(key) if self.is_field_name(key) or type(key) is not str else self(key)

    def is_field_name(self, key: Any) -> bool:
        """Whether a dict key is a field's name, like "mark", and not data, like "Mark"."""
        is_word = isinstance(key, str) and FIELD_NAME.fullmatch(key)
        return bool(is_word) and not (key[0].isupper() and self._is_whole_match(key))

    def _is_whole_match(self, string: str) -> bool:
        is_found = self.matcher.finders and self.matcher.find(string).spans == [(0, len(string))]
        return string in self.matcher.texts or bool(is_found)

    def spare(self, value: Any) -> Any:
        """Leave a value as it is, and count its matches for the receipt."""
        for string in strings(value):
            found = self.matcher.find(string)
            self.left += len(found.spans) + found.inside
            self.remains += bool(found.spans) and self.distinctive.holds(string)
        return value

    def string(self, string: str) -> str:
        found = self.matcher.find(string)
        if (found.spans or found.rewritten is not None) and self.is_id(string):
            return str(self.spare(string))
        self.left += found.inside
        string = string if found.rewritten is None else found.rewritten
        pieces, position = list[str](), 0
        for (start, end), replacement in self.edits(string, found.spans) if found.spans else ():
            if start >= position:
                pieces += string[position:start], replacement
                position = end
                self.lengths.add(end - start)
        return "".join(pieces) + string[position:] if pieces else string

    def edits(self, string: str, spans: list[Span]) -> Iterator[tuple[Span, str]]:
        """Yield each span to replace and its replacement, chosen so that JSON stays valid."""
        tokens = list(JSON_TOKEN.finditer(string)) if _is_json(string) else []
        starts = [token.start() for token in tokens]
        escaped = {m.start() + 1 for m in BACKSLASHES.pattern.finditer(string)} if tokens else ()
        for start, end in spans:
            token = tokens[bisect_right(starts, start) - 1] if tokens else None
            if token is None or not token.start() <= start < end <= token.end():
                yield (start, end), PLACEHOLDER
            elif not token[1]:
                yield token.span(), token[0] if token[0].isalpha() else "0"
            elif start in escaped or (token[2] and self.is_field_name(token[1][1:-1])):
                self.left += 1
                self.remains += token[1][1:-1] in self.matcher.texts
            else:
                yield (start, end), PLACEHOLDER

    def binary(self, data: bytes | bytearray) -> bytes | bytearray:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            self.attachment(data)
            return data
        return data if (new := self.string(text)) is text else type(data)(new.encode())

    def attachment(self, data: bytes | bytearray) -> None:
        """If a file holds a text, count that as not erased. Redacting would corrupt the file."""
        try:
            holds = self.matcher.holds(data.decode())
        except UnicodeDecodeError:
            texts = (text.encode(errors="replace") for text in self.matcher.texts)
            holds = any(len(text) >= UNLIKELY_BYTES and text in data for text in texts)
            # Text in another encoding has no zero bytes. In other files a match may be chance.
            holds |= b"\0" not in data and self.matcher.holds(data.decode("latin-1"))
        self.left += holds
        self.remains += holds


def _addresses(finder: Finder, text: str) -> list[Span]:
    spans = Matcher([finder]).find(text).spans if "@" in text else []
    return [span for span in spans if EMAIL.fullmatch(text, *span)]


def _is_prose(value: Any) -> bool:
    return isinstance(value, str) and " " in value


def _names_a_tool(value: Any) -> bool:
    if is_message(value):
        return role(value) in ("tool", "function")
    return not parts(value).keys().isdisjoint(("args", "arguments", "input", "call_id"))


def _decoded(key: str, payload: Any, fields: Collection[str]) -> bytes | None:
    """The file in this field of a content block, if the field holds one in base64."""
    if not isinstance(payload, str):
        return None
    header, is_url, encoded = payload.partition(";base64,")
    if not (is_url and header.startswith("data:")):
        typed = not {"mime_type", "media_type", "source_type", "format"}.isdisjoint(fields)
        plain = parts(fields).get("source_type", parts(fields).get("type")) == "text"
        if key != "base64" and (key.endswith("url") or plain or not typed):
            return None
        encoded = payload
    try:
        return base64.b64decode("".join(encoded.split()), validate=True)
    except (binascii.Error, ValueError):
        return None


def _is_json(string: str) -> bool:
    try:
        return string.lstrip()[:1] in ("{", "[") and json.loads(string) is not None
    except (ValueError, RecursionError):
        return False


def _with_keys(mapping: dict[Any, Any], keys: list[Any]) -> dict[Any, Any]:
    if all(new is old for new, old in zip(keys, mapping, strict=True)):
        return mapping
    renamed: dict[Any, Any] = {}
    for key, (old, value) in zip(keys, mapping.items(), strict=True):
        while key is not old and (key in renamed or key in mapping):
            key = f"{key}*"  # Two keys must not become one.
        renamed[key] = value
    return renamed


def recover(redacted: Any, original: Any, lengths: Collection[int]) -> set[str]:
    """The texts whose redaction turns the strings of `original` into those of `redacted`.

    A purge stores only the length of its text. A run in another process, which still holds the
    original, uses this to find out which text it must not store again.
    """
    texts: set[str] = set()
    for after, before in zip(strings(redacted), strings(original), strict=False):
        if PLACEHOLDER in after and after != before:
            texts |= _gaps(after.split(PLACEHOLDER), before, lengths) - {PLACEHOLDER}
    return texts


def _gaps(pieces: list[str], whole: str, lengths: Collection[int]) -> set[str]:
    """The substrings of `whole` between `pieces`, or none unless each has one of `lengths`."""
    gaps, at = set(), len(pieces[0])
    for number, piece in enumerate(pieces[1:], 2):
        sizes = [len(PLACEHOLDER)] if whole.startswith(PLACEHOLDER, at) else sorted(lengths)
        if number == len(pieces):
            sizes = [size for size in sizes if at + size + len(piece) == len(whole)]
        size = next((size for size in sizes if whole.startswith(piece, at + size)), None)
        if size is None:
            return set()
        gaps.add(whole[at : at + size])
        at += size + len(piece)
    return gaps if whole.startswith(pieces[0]) else set()
