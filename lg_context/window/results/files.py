"""Telling from a call's arguments whether its result may be a file's text, which must stay exact.

An agent edits a file by quoting it, so when in doubt the answer is yes.
"""

import re
from typing import Any

from lg_context.values import strings
from lg_context.window.results import packing

MOST_PACKED = 2_000_000  # A longer text, in characters, would not fit even when it is packed.

_URL = re.compile(r"\b(?!file:)[a-z]{2,10}://\S+|[\w.+-]{1,64}@[\w-]+\.[\w.]+")
_SUFFIX = re.compile(r"\.([A-Za-z]\w{0,15})(?![\w@(/-]|\.\w)")
_PATH_KEY = re.compile("path|file", re.I)
_PRINTING = re.compile(r"(?:^|[;&(]\s*)(?:cat|head|tail|sed|less|nl|bat|type|git show) ", re.M)
# No agent edits files of these types as text, so any JSON in the result is the tool's own format.
_NOT_TEXT = frozenset({"db", "docx", "pdf", "pptx", "xls", "xlsx"})
# These are no JSON, but a script can hold some.
_NOT_JSON, _SCRIPTS = _NOT_TEXT | {"csv"}, frozenset({"js", "py", "sh"})
_LOGS = frozenset({"log", "out"})


def suffixes(arguments: Any) -> set[str]:
    """The suffixes of the files that a call names. A file with no suffix gives an empty one."""
    texts = (_URL.sub(" ", text) for text in strings(arguments, keys=False))
    found = {suffix.lower() for text in texts for suffix in _SUFFIX.findall(text)}
    return found or ({""} if _shows_a_file(arguments) else set())


def _shows_a_file(arguments: Any) -> bool:
    """Whether a call prints a file, rather than running it or only mentioning it."""
    texts = list(strings(arguments, keys=False))
    keys = arguments if isinstance(arguments, dict) else ()
    has_path = any(map(_PATH_KEY.search, keys)) and not any("\n" in text for text in texts)
    return has_path or any(map(_PRINTING.search, texts))


def is_file_text(arguments: Any) -> bool:
    """Whether a call with these arguments may return the text of a file that can be edited."""
    return not suffixes(arguments) <= _NOT_TEXT


def tidied(text: str, arguments: Any) -> str:
    """A call's result without colour codes and with compact JSON, as far as that is safe."""
    named, is_shown = suffixes(arguments), _shows_a_file(arguments)
    if not is_shown or named <= _LOGS:
        text = packing.without_colours(text)
    is_run = not is_shown and named <= _NOT_JSON | _SCRIPTS and _runs(arguments)
    can_pack = (named <= _NOT_JSON or is_run) and len(text) <= MOST_PACKED
    return packing.with_compact_json(text) if can_pack else text


def _runs(arguments: Any) -> bool:
    """Whether a call runs a script: it names an interpreter, or holds the script's lines."""
    texts = strings(arguments, keys=False)
    return any(re.search(r"\n|(?:^|\s)(?:python[\d.]* |node |bash |sh |\./)", t) for t in texts)
