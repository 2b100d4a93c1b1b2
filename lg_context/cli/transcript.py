"""Reading conversations from a file of OpenAI or LangChain messages, as JSON or JSON Lines."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from langchain_core.messages import BaseMessage, convert_to_messages

from lg_context.values import MAX_DEPTH, strings

MAX_BYTES = 64 * 2**20
MAX_MESSAGES = 100_000

_SPACE = re.compile(r"\s*")
_ROLES = ("system", "developer", "user", "human", "assistant", "ai", "tool", "function")


class TranscriptError(ValueError):
    """The file is not a valid transcript. The error says where, and never quotes the chat."""


def read_conversations(file: IO[bytes]) -> list[list[BaseMessage]]:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise TranscriptError(f"The file is over {MAX_BYTES // 2**20} MB. Split it.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise TranscriptError(
            f"Byte {error.start:,} is not UTF-8. Save the file as UTF-8."
        ) from None
    values = list(_values(text))
    found = _conversations(values[0] if len(values) == 1 else values)
    if not any(found):
        raise TranscriptError("The file holds no messages.")
    if sum(map(len, found)) > MAX_MESSAGES:
        raise TranscriptError(f"The file holds over {MAX_MESSAGES:,} messages. Split it.")
    return [
        [
            _message(item, f"Message {n}" + (f" of conversation {k}" if len(found) > 1 else ""))
            for n, item in enumerate(items, 1)
        ]
        for k, items in enumerate(found, 1)
    ]


def _values(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(strict=False), 0
    while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise TranscriptError(
                f"Line {error.lineno}, column {error.colno} is not JSON: {error.msg}."
            ) from None
        except (RecursionError, ValueError):
            raise TranscriptError(
                f"The JSON nests over {MAX_DEPTH} deep, or holds an endless number."
            ) from None
        yield value


def _is_message(value: Any) -> bool:
    if isinstance(value, list):  # LangChain's ("user", "Hello")
        return len(value) == 2 and value[0] in _ROLES
    return isinstance(value, dict) and "messages" not in value and bool({"role", "type"} & {*value})


def _conversations(value: Any) -> list[list[Any]]:
    """Split JSON into conversations. It may be a message list, an object with one, or several."""
    if _is_message(value):
        return [[value]]
    if isinstance(value, list) and not any(map(_is_message, value)):
        return [_listed(item) for item in value]
    return [_listed(value)]


def _listed(value: Any) -> list[Any]:
    if isinstance(value, dict) and isinstance(value.get("values"), dict):  # A LangGraph thread.
        value = value["values"]
    if isinstance(value, dict):
        lists = [v for v in value.values() if isinstance(v, list) and v and _is_message(v[0])]
        value = value.get("messages", lists[0] if len(lists) == 1 else None)
    if not isinstance(value, list):
        raise TranscriptError(
            'Expected a list of messages such as {"role": "user", "content": "Hi"}, one such '
            'message on each line, or an object with the list under "messages".'
        )
    return value


def _message(item: Any, where: str) -> BaseMessage:
    if not _is_message(item):
        raise TranscriptError(f'{where} is not an object with a "role" or a "type".')
    if isinstance(item, dict):
        if isinstance(item.get("data"), dict):  # From LangChain's messages_to_dict.
            item = {**item["data"], "type": item.get("type")}
        item = _tidied(item, where)
    try:
        strings(item)
    except ValueError:
        raise TranscriptError(f"{where} nests over {MAX_DEPTH} deep.") from None
    try:
        (message,) = convert_to_messages([item])
        list(message.content_blocks)  # A malformed block fails only when it is read.
    except Exception as error:
        raise TranscriptError(
            f"{where} is not an OpenAI or LangChain message ({type(error).__name__}). Its content "
            "is text or a list of blocks, a tool call has an id, a name and arguments, and a "
            'result has a "tool_call_id".'
        ) from None
    if message.type == "remove":
        raise TranscriptError(f"{where} is a RemoveMessage. Export the state, not its updates.")
    # The recorded token usage is dropped, as it measures the original prompt and not ours.
    recorded = {"usage_metadata": None} if message.type == "ai" else {}
    return message.model_copy(update={"id": where, "response_metadata": {}, **recorded})


def _tidied(item: dict[str, Any], where: str) -> dict[str, Any]:
    if "lc" in item:
        return item
    role = item.get("role", item.get("type"))
    role = role.strip().lower().removesuffix("messagechunk") if isinstance(role, str) else None
    if role not in _ROLES:
        raise TranscriptError(f"{where} has an unknown role. Use one of: {', '.join(_ROLES)}.")
    if "content" not in item and not (item.get("tool_calls") or item.get("function_call")):
        raise TranscriptError(f'{where} has no "content".')
    dropped = ("type", "id", "tool_call_chunks", "chunk_position")
    item = {"content": None, **{k: v for k, v in item.items() if k not in dropped}, "role": role}
    if isinstance(item.get("tool_calls"), list):
        item["tool_calls"] = list(map(_with_arguments, item["tool_calls"]))
    return item


def _with_arguments(call: Any) -> Any:
    """The call with its arguments parsed. Invalid JSON is kept as text, since it is billed too."""
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(text := function.get("arguments"), str):
        return call
    parsed = None
    with suppress(ValueError, RecursionError):
        parsed = json.loads(text or "{}", strict=False)
    arguments = parsed if isinstance(parsed, dict) else {"arguments": text}
    return {**call, "function": {**function, "arguments": arguments}}
