"""What a purge or `redact=` looks for: texts, compiled patterns, functions and kinds of data."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, cast

from lg_context.messages.detectors import KINDS, Span

Finder = re.Pattern[str] | Callable[[str], Any]
Target = str | Finder
Targets = Target | Iterable[Target]

_SAMPLE = "a Z_9 .\n@é-"
"""A pattern that can match nothing at all does so somewhere in this, if not in an empty string."""


def as_list(given: Any) -> list[Any]:
    is_one = isinstance(given, str | bytes) or not isinstance(given, Iterable)
    return [given] if is_one else list(dict.fromkeys(given))


def finders(given: Any, option: str) -> list[Finder]:
    """The patterns and functions that these names of kinds, patterns and functions stand for."""
    listed = as_list(given)
    if any(isinstance(each, str) and each not in KINDS for each in listed):
        # The string is not repeated, since it may be the secret itself.
        raise ValueError(
            f"A string in {option} must be one of {', '.join(KINDS)}. For a pattern or a fixed "
            "text, pass re.compile(...)."
        )
    return [KINDS[each] if isinstance(each, str) else checked(each, option) for each in listed]


def checked(finder: Any, option: str) -> Finder:
    if isinstance(finder, re.Pattern) and isinstance(finder.pattern, str):
        if any(not found[0] for text in ("", _SAMPLE) for found in finder.finditer(text)):
            raise ValueError(
                f"A pattern in {option} matches the empty string, and so would match everywhere. "
                "Make some part of it required, as with + in the place of *."
            )
    elif not callable(finder):
        raise TypeError(
            f"{option} takes strings, patterns compiled from strings, and functions, not "
            f"{type(finder).__name__}."
        )
    return cast(Finder, finder)


def matches(finder: Finder, text: str) -> Iterator[Span] | str:
    """The places that a pattern or a function finds, or the text that a function puts instead."""
    found = finder.finditer(text) if isinstance(finder, re.Pattern) else finder(text)
    if isinstance(found, str):
        return found
    listed = [found] if isinstance(found, re.Match) else () if found is None else found
    if not isinstance(listed, Iterable):
        raise TypeError(
            "A function that redacts must return the new text, or the strings or (start, end) "
            f"places to redact, not {type(found).__name__}."
        )
    return (span for each in listed for span in _spans(each, text) if span[0] < span[1])


def _spans(found: Any, text: str) -> list[Span]:
    if isinstance(found, tuple | list) and isinstance(found[0], str):  # These are a match's groups.
        return [span for group in found for span in _spans(group, text)]
    if isinstance(found, tuple | list):
        return [(found[0], found[1])]
    if isinstance(found, re.Match):
        return [found.span()]
    if isinstance(found, str):
        return [each.span() for each in re.finditer(re.escape(found), text)]
    # LangChain's detectors give dicts with these keys, and Presidio gives objects with them.
    fields = found if isinstance(found, Mapping) else vars(found)
    return [(fields["start"], fields["end"])]
