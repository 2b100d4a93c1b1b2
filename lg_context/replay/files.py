"""Finding the conversations in a file of JSON or JSON Lines."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import IO, Any

from lg_context.messages.content import content_hashes
from lg_context.messages.fields import is_pair
from lg_context.replay import logs
from lg_context.replay.forms import recording_of
from lg_context.replay.recording import Item, Notes, Recording, TranscriptError
from lg_context.values import MAX_DEPTH

MAX_BYTES = 512 * 2**20
MAX_MESSAGES = 100_000

_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(strict=False)
_LISTS = ("messages", "history", "input")
"""The keys under which an object has its conversation, if it holds several lists of messages."""
_WRAPPERS = ("values", "request", "body")
"""A LangGraph thread, a logged request and a batch's line have the conversation one level down."""


def text_of(file: IO[bytes]) -> str:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise TranscriptError(f"The file is over {MAX_BYTES // 2**20} MB. Split it.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise TranscriptError(
            f"Byte {error.start:,} is not UTF-8. Save the file as UTF-8."
        ) from None


def read(file: IO[bytes], notes: Notes) -> list[Recording]:
    items = _values(text_of(file), notes)
    if len(items) == 1 and isinstance(items[0][1], list):
        items = [(f"item {n}", value) for n, value in enumerate(items[0][1], 1)]
    found = logs.conversations(items, notes) or _conversations(items, notes)
    if sum(len(messages) for messages, _ in found) > MAX_MESSAGES:
        raise TranscriptError(f"The file holds over {MAX_MESSAGES:,} messages. Split it.")
    return [recording_of(messages, settings, notes) for messages, settings in found]


def without_repeats(recordings: list[Recording], notes: Notes) -> list[Recording]:
    """Leave out each conversation with which a longer one begins.

    A log of requests, a resumed session and a thread's history all repeat the chat so far.
    """
    starts = [
        list(accumulate(content_hashes(recording.messages), lambda *pair: hash(pair)))
        for recording in recordings
    ]
    continued = {start for each in starts for start in each[:-1]}
    kept = []
    for recording, each in zip(recordings, starts, strict=True):
        if each and each[-1] in continued:
            where = str(recording.messages[-1].id)
            notes.add("Counted once, with the longer conversation that repeats all up to", where)
        else:
            kept.append(recording)
    return kept


def _values(text: str, notes: Notes) -> list[Item]:
    try:
        return list(_stream(text))
    except json.JSONDecodeError as error:
        fault = f"Line {error.lineno}, column {error.colno} is not JSON: {error.msg}."
    except (RecursionError, ValueError):
        fault = f"The JSON nests over {MAX_DEPTH} deep, or holds an endless number."
    # In JSON Lines a broken line spoils no other. A log that is being written may end in one.
    lines = {f"line {n}": line for n, line in enumerate(text.split("\n"), 1) if line.strip()}
    whole: dict[str, Any] = {}
    for where, line in lines.items():
        with suppress(ValueError, RecursionError):
            whole |= {where: _DECODER.decode(line)} if line.startswith("{") else {}
    if 2 * len(whole) <= len(lines):
        raise TranscriptError(fault)
    for where in (where for where in lines if where not in whole):
        notes.add("Left out, as it is not JSON", where)
    return list(whole.items())


def _stream(text: str) -> Iterator[Item]:
    """Each JSON value of a text that may hold many, on a line each or spread over several."""
    line, counted, end = 1, 0, 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        value, end = _DECODER.raw_decode(text, start)
        line, counted = line + text.count("\n", counted, start), start
        yield f"line {line}", value


def _is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return is_pair(value)
    return "messages" not in value and not {"role", "type"}.isdisjoint(value)


def _conversations(items: list[Item], notes: Notes) -> list[logs.Conversation]:
    """The items are one conversation's messages, or else requests and their responses."""
    requests = [None if _is_message(value) else _request(value) for _, value in items]
    if not any(requests) and any(_is_message(value) for _, value in items):
        return [(items, {})]
    found: list[logs.Conversation] = []
    by_response: dict[str, list[Item]] = {}
    for (where, value), request in zip(items, requests, strict=True):
        if request is not None:
            chat = by_response.pop(str(earlier := request.get("previous_response_id")), [])
            if earlier and not chat:
                notes.add("Replayed without its previous response, which is missing", where)
            found += [] if chat else [(chat, request)]
            place, said = f" of {where}" if len(items) > 1 else "", request["messages"]
            chat += ((f"message {n}{place}", message) for n, message in enumerate(said, 1))
        elif found and (answer := _answer(value)):
            chat += ((where, message) for message in answer)
        else:
            notes.add("Left out, as it holds no list of messages", where)
            continue
        if response_id := (request or value).get("id"):
            by_response[str(response_id)] = chat
    if items and not found:
        raise TranscriptError(
            'Expected a list of messages such as {"role": "user", "content": "Hi"}, one such '
            'message on each line, or an object with the list under "messages".'
        )
    return found


def _request(value: Any) -> dict[str, Any] | None:
    """A conversation's settings, with all that was said under "messages"."""
    if not isinstance(value, dict):
        return {"messages": value} if isinstance(value, list) else None
    for key in _WRAPPERS:
        value = value | value[key] if isinstance(value.get(key), dict) else value
    if isinstance(value.get("input"), str):
        value = value | {"input": [{"role": "user", "content": value["input"]}]}
    lists = {
        key: part
        for key, part in value.items()
        if isinstance(part, list) and any(map(_is_message, part))
        if key not in ("system", "tools", "output")
    }
    named = [key for key in _LISTS if key in lists] or list(lists) * (len(lists) == 1)
    if not named:
        return None
    response = value["response"] if isinstance(value.get("response"), dict) else value
    return {**value, "messages": [*lists[named[0]], *_answer(response)], "id": response.get("id")}


def _answer(response: Any) -> list[Any]:
    """The reply that is stored beside a request, as any of the three APIs returns it."""
    match response:
        case {"choices": [{"message": reply}, *_]} | ({"role": "assistant"} as reply):
            return [reply]
        case {"output": list(items)}:
            return items
    return []
