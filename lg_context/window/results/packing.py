"""Saying the same in fewer tokens: compact JSON, no colour codes, and no repeated run of lines."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from lg_context.messages.matching import COLOUR

COLUMNS, ROWS, SHARED = "$columns", "$rows", "$in_every_row"
FEWEST_ROWS = 3  # With fewer objects than this, a table's own keys cost what it saves.
WIDEST = 12  # In a row of more values than this, a model loses track of which column is which.
RUN = 4  # A repeat is looked for by this many lines in a row.
SHORTEST_REPEAT = 400  # A run of fewer characters is hardly longer than the reference to it.
REPEAT = "[... lines {first}-{last} of the earlier result {name} again ...]"

_OPENING = re.compile(r'\n[ \t]*(?=\{\s*"|\[\s*[\[{"])')  # A search for `^` is far slower.
_DUMP = json.JSONEncoder(ensure_ascii=False).encode


class Number(str):
    """A JSON number as it was written, since a float would change `1.10` or a long decimal."""


def without_colours(text: str) -> str:
    return COLOUR.sub("", text) if "\x1b" in text else text


def with_compact_json(text: str) -> str:
    """The text with each JSON value that starts a line minified, and its lists made tables."""
    if '"$' in text and any(f'"{key}"' in text for key in (COLUMNS, ROWS, SHARED)):
        return text
    pieces, done, tried = list[str](), 0, 0
    for opening in _OPENING.finditer("\n" + text):
        if (start := opening.end() - 1) < tried:
            continue
        try:
            value, end = _DECODER.raw_decode(text, start)
            compact = _dumped(_tabulated(value))
            compact.encode()  # A lone surrogate can be sent only as the escape that it came in.
        except json.JSONDecodeError as error:
            tried = error.pos  # Trying again inside it would take quadratic time.
        except (ValueError, RecursionError):
            break
        else:
            pieces += text[done:start], compact
            done = tried = end
    return "".join([*pieces, text[done:]])


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("A key is repeated, and a dict would lose one of its values.")
    return found


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=Number, parse_int=Number, parse_constant=Number
)


def _tabulated(value: Any) -> Any:
    """Lists of objects with the same keys state their keys once, and so any unchanging value."""
    if type(value) is dict:
        return {key: _tabulated(part) for key, part in value.items()}
    if type(value) is not list:
        return value
    rows = list(map(_tabulated, value))
    is_table = len(rows) >= FEWEST_ROWS and all(type(row) is dict and row for row in rows)
    if not is_table or any(row.keys() != rows[0].keys() for row in rows):
        return rows
    shared = {}
    for key, first in rows[0].items():
        written = _dumped(first)
        if all(row[key] == first and _dumped(row[key]) == written for row in rows):
            shared[key] = first
    columns = [key for key in rows[0] if key not in shared]
    table: dict[str, Any] = {SHARED: shared} if shared else {}
    if len(columns) <= WIDEST:
        return {**table, COLUMNS: columns, ROWS: [[row[key] for key in columns] for row in rows]}
    return {**table, ROWS: [{key: row[key] for key in columns} for row in rows]} if shared else rows


def _dumped(value: Any) -> str:
    if type(value) is dict:
        return "{" + ",".join([f"{_DUMP(k)}:{_dumped(part)}" for k, part in value.items()]) + "}"
    if type(value) is list:
        return "[" + ",".join(map(_dumped, value)) + "]"
    return value if type(value) is Number else _DUMP(value)


def without_repeats(text: str, earlier: Mapping[str, str]) -> tuple[str, list[str]]:
    """Refer to each long run of lines that one of the `earlier` texts has, by that text's name.

    A run keeps its first and last line, by which a model finds it. Also returns the names used.
    """
    lines = text.split("\n")
    if len(lines) < RUN or "of the earlier result" in text:
        return text, []
    sources = {name: other.split("\n") for name, other in earlier.items()}
    starts = {
        run: (name, at) for name, other in sources.items() for at, run in enumerate(_runs(other))
    }
    out, used, at = [], {}, 0
    while at < len(lines):
        length = 1
        if found := starts.get(tuple(lines[at : at + RUN])):
            (name, start), length = found, RUN
            most = min(len(lines) - at, len(sources[name]) - start)
            while length < most and lines[at + length] == sources[name][start + length]:
                length += 1
        run = lines[at : at + length]
        if sum(map(len, run[1:-1])) >= SHORTEST_REPEAT:
            run[1:-1] = [REPEAT.format(first=start + 2, last=start + length - 1, name=name)]
            used[name] = True
        out += run
        at += length
    return "\n".join(out), list(used)


def _runs(lines: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(lines[offset:] for offset in range(RUN)), strict=False)
