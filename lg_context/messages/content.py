"""A message's content as LangChain's standard blocks, and as plain text."""

import json
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from lg_context.messages.calls import calls
from lg_context.messages.fields import Block, has_block, hash_of, mark, native, role

ATTACHMENTS = frozenset({"image", "file", "audio", "video", "text-plain"})
"""The types of LangChain's standard blocks that carry a file."""
SEALED = "sealed"
"""The type of our block for encrypted text, and the key under which any block has its length."""
SPEAKER_NAMES = {"human": "User", "ai": "Assistant", "tool": "Tool", "system": "System"}

CHECKSUMS = 200_000
_checksums: dict[int, bytes] = {}
"""A text's checksum by its `content_hashes`, so that it is read once. A summary of a long thread
looks up thousands, so this is a plain dict, which is emptied when it has `CHECKSUMS` entries."""


def is_screenshot(message: BaseMessage) -> bool:
    """Whether the message is a result for OpenAI's computer tool, which must be an image."""
    kind = "computer_call_output"
    return mark(message, "type") == kind or has_block(message, kind)


def blocks(message: BaseMessage) -> Iterator[Block]:
    """`content_blocks`, with the forms that LangChain leaves untranslated made standard too."""
    if isinstance(message.content, str) and is_screenshot(message):
        yield {"type": "image", "url": message.content}
        return
    for block in message.content_blocks:
        if block["type"] == "server_tool_result":
            yield from _opened(block)
        else:
            yield from _standard(block) if block["type"] == "non_standard" else (block,)


def _opened(result: Block) -> Iterator[Block]:
    """A server tool's result without base64, and then its files and sealed parts as blocks."""
    found: list[Block] = []

    def readable(value: Any) -> Any:
        match value:
            case {"source": {"type": "base64", "data": data, "media_type": mime}}:
                found.append({"type": "file", "mime_type": mime, "base64": data})
                return {**value, "source": None}
            case dict():
                sealed = [key for key in value if str(key).startswith("encrypted_")]
                found.extend({"type": SEALED, SEALED: len(value[key] or "")} for key in sealed)
                return {key: readable(part) for key, part in value.items() if key not in sealed}
        return list(map(readable, value)) if isinstance(value, list) else value

    yield readable(result)
    yield from found


def _standard(block: Block) -> Iterator[Block]:
    match native(block):
        case (
            {"type": "tool_result", "content": inner}
            | {"type": "document", "source": {"content": inner}}
            | {"type": "custom_tool_call_output" | "computer_call_output", "output": inner}
        ) if isinstance(inner, str | list | dict):
            yield from blocks(HumanMessage([inner] if isinstance(inner, dict) else inner))
        case {"type": "redacted_thinking", "data": data}:
            yield {"type": "reasoning", SEALED: len(data)}
        case {"type": str(kind), "tool_use_id": _} as result if kind.endswith("_tool_result"):
            yield from _opened(result)
        case {"type": "input_text", "text": text}:
            yield {"type": "text", "text": text}
        case {"type": "computer_screenshot"} as shot:
            yield {"type": "image", "url": shot.get("image_url")}
        case {"type": "media", "mime_type": str(mime)} as part:  # Gemini
            kind = mime.partition("/")[0]
            kind = kind if kind in ATTACHMENTS else "file"
            yield {"type": kind, "mime_type": mime, "base64": part.get("data")}
        case {"type": "video_url" | "audio_url" | "document_url" as key} as link:
            kind = "file" if key == "document_url" else key.removesuffix("_url")
            url = link.get(key)
            yield {"type": kind, "url": url.get("url") if isinstance(url, dict) else url}
        case {"type": "video", "source_type": "base64"} as part:
            yield {**part, "base64": part.get("data")}
        case {"video": {"source": _}} as part:  # Bedrock
            yield {"type": "video", **part}
        case _:
            yield block


def is_attachment(block: str | dict[str, Any]) -> bool:
    """Whether a content block, in any provider's form, holds only files and has no text."""
    return all(b["type"] in ATTACHMENTS and "text" not in b for b in blocks(HumanMessage([block])))


def has_attachment(message: BaseMessage) -> bool:
    return isinstance(message.content, list) and any(map(is_attachment, message.content))


def as_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def body(message: BaseMessage) -> str:
    """The message's content, with a word in place of each attachment, and without reasoning."""
    if isinstance(message.content, str):
        return message.content
    return "\n".join(filter(None, map(_block_text, blocks(message))))


def _block_text(block: Block) -> str:
    kind = block["type"]
    if kind in ("reasoning", "tool_call", "invalid_tool_call", SEALED):
        return ""
    if isinstance(text := block.get("text"), str):
        return text
    return f"[{kind}]" if kind in ATTACHMENTS else as_json(block.get("value", block))


def plain(message: BaseMessage) -> str:
    """The `body` plus a line per tool call. Stored spans index this text, so keep its format."""
    if not (made := calls(message)):
        return body(message)
    lines = [f"[called {call['name']} with {as_json(call['args'])}]" for call in made]
    return "\n".join(filter(None, [body(message), *lines]))


def speaker(message: BaseMessage) -> str:
    name = SPEAKER_NAMES.get(role(message), "Other")
    return f"{name} ({message.name})" if message.name else name


def content_hashes(messages: Sequence[BaseMessage]) -> list[int]:
    """A quick hash of each message's content and calls. It is valid only in this process."""
    return [
        hash(content)
        if type(content := fields["content"]) is str
        and not (fields.get("tool_calls") or fields.get("invalid_tool_calls"))
        else hash_of([content, fields.get("tool_calls"), fields.get("invalid_tool_calls")])
        for fields in map(vars, messages)
    ]


def checksum(messages: Sequence[BaseMessage], hashes: Sequence[int] = ()) -> int:
    """A number that changes if any of these messages' texts does. Any process gets the same."""

    def learn(message: BaseMessage, key: int) -> bytes:
        _checksums[key] = own = zlib.crc32(plain(message).encode(errors="replace")).to_bytes(4)
        return own

    if len(_checksums) > CHECKSUMS:
        _checksums.clear()
    pairs = zip(messages, hashes or content_hashes(messages), strict=True)
    return zlib.crc32(b"".join([_checksums.get(key) or learn(m, key) for m, key in pairs]))
