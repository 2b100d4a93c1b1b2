"""`redact=`: keeping matches out of what is stored or sent, at little cost when there are none."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import starmap
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.messages.content import content_hashes
from lg_context.messages.detectors import is_key_entry
from lg_context.messages.fields import field, native_blocks, role
from lg_context.messages.matching import PLACEHOLDER, Matcher
from lg_context.messages.reasoning import THINKING, without_reasoning
from lg_context.messages.redaction import Redactor
from lg_context.messages.targets import finders
from lg_context.provenance import PLAN
from lg_context.recent import Recent

CLEAN_STRINGS, CLEAN_THREADS = 50_000, 10_000
"""So many hashes are kept of what was found to hold no match."""
_UNREAD = frozenset({"id", "type", "tool_call_id", "usage_metadata"})
"""The fields of a message that a redaction never changes."""


class Screen:
    def __init__(self, given: Any) -> None:
        self.finders = finders(given, "redact")
        self._matcher, self._clean = Matcher(self.finders), _clean_strings(*self.finders)
        self._threads = Recent[str | None, tuple[int, int]](CLEAN_THREADS)

    @classmethod
    def of(cls, given: Any) -> "Screen | None":
        screen = None if given is None else cls(given)
        return screen if screen and screen.finders else None

    def passes(self, value: Any) -> bool:
        """Whether a value surely holds no match. For any but plain data and messages, it is not."""
        waiting = [value]
        for part in waiting:
            if (kind := type(part)) is str or kind is int or kind is float:
                if hash(text := str(part)) not in self._clean and not self._is_clean(text):
                    return False
            elif kind is dict:
                if not {"base64", "data", "file_data", "url"}.isdisjoint(part):
                    return False  # It may be a file, which must be decoded to be read.
                if any(starmap(is_key_entry, part.items())):
                    return False
                waiting += (each for pair in part.items() if pair[0] != PLAN for each in pair)
            elif kind is list or kind is tuple:
                waiting += part
            elif isinstance(part, BaseMessage) and not part.model_extra:
                waiting += (each for key, each in vars(part).items() if each and key not in _UNREAD)
            elif part is not None and kind is not bool:
                return False
            if len(waiting) > CLEAN_STRINGS:  # It may even contain itself.
                return False
        return True

    def _is_clean(self, text: str) -> bool:
        if self._matcher.holds(text):
            return False
        if len(self._clean) > CLEAN_STRINGS:
            self._clean.clear()
        self._clean.add(hash(text))
        return True

    def __call__(self, value: Any) -> Any:
        """The value with each match redacted, or the same object if it has none."""
        return value if self.passes(value) else _Thorough(self.finders)(value)

    def message(self, message: Any, *, is_exposed: bool) -> Any:
        """A message redacted. Its reasoning goes if it holds a match, or `is_exposed` to one."""
        new = self(message)
        is_sealed_copy = is_exposed or (new is not message and _thought(new) != _thought(message))
        return without_reasoning(new) if is_sealed_copy else new

    def chat(self, messages: Sequence[Any]) -> Sequence[Any]:
        """A conversation redacted, or the same list if it has no match. Only the new is read."""
        is_known_form = bool(messages) and all(
            issubclass(k, BaseMessage) for k in set(map(type, messages))
        )
        first = messages[0].id if is_known_form else None
        hashes = content_hashes(messages) if is_known_form else []
        count, then = self._threads.get(first) or (0, 0)
        start = count if hash(tuple(hashes[:count])) == then else 0
        changed, is_exposed = {}, False
        for at, message in enumerate(messages[start:], start):
            if (new := self.message(message, is_exposed=is_exposed)) is not message:
                changed[at] = new
                is_exposed |= role(message) != "ai"
        clean = hashes[: min(changed, default=len(hashes))]
        self._threads.put(first, (len(clean), hash(tuple(clean))))
        return [changed.get(at, each) for at, each in enumerate(messages)] if changed else messages


@lru_cache(16)
def _clean_strings(*finders: Any) -> set[int]:
    """An agent and its checkpointer mostly look for the same, and need not both read each text."""
    return set()


class _Thorough(Redactor):
    """A purge can report a file that holds a match. Here nobody would read that, so it goes."""

    files = 0

    def attachment(self, data: bytes | bytearray) -> None:
        before = self.remains
        super().attachment(data)
        self.files += self.remains - before

    def binary(self, data: bytes | bytearray) -> bytes | bytearray:
        before, new = self.files, super().binary(data)
        is_held, self.files = self.files > before, before
        return type(data)(PLACEHOLDER.encode()) if is_held else new

    def block(self, block: Any, depth: int) -> Any:
        before, new = self.files, super().block(block, depth)
        if self.files == before:
            return new
        self.files = before  # The block around this one, such as a tool's result, stays.
        return {"type": "text", "text": PLACEHOLDER}

    def spare(self, value: Any) -> Any:
        return value


def _thought(message: Any) -> list[Any]:
    extra = field(message, "additional_kwargs") or {}
    blocks = [block for block in native_blocks(message) if block.get("type") in THINKING]
    return [*blocks, *(extra[key] for key in THINKING if key in extra)]
