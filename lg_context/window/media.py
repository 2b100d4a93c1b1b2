"""Attachments, in each form that users send, and what providers bill for them.

Providers differ severalfold. The figures are near the top, since a count that is too low is
corrected only after a call.
"""

import base64
import io
import math
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

PATCH = 28  # Claude bills a token for each square of this many pixels, and OpenAI slightly less.
IMAGE_LEAST, IMAGE_UNKNOWN = 258, 1600
IMAGE_MOST = {"low": 85, "auto": 3000, "original": 12_000}  # By OpenAI's `detail`.
PAGE = 2300  # Claude reads each page both as text and as an image.
BYTES_A_PAGE = 100_000  # For a document whose pages cannot be counted.
TOKENS_A_SECOND = {"audio": 32, "video": 300}  # Gemini's.
BYTES_A_TOKEN = {"audio": 500, "video": 400, "text": 3}  # Where the length cannot be read.
SECONDS_UNKNOWN = 15

KINDS = frozenset({"image", "file", "audio", "video", "text-plain"})
_TEXT_TYPES = ("json", "xml", "yaml", "javascript")

Block = Mapping[str, Any]


def is_screenshot(message: BaseMessage) -> bool:
    """Whether this answers OpenAI's computer tool, which takes nothing but an image."""
    if message.additional_kwargs.get("type") == "computer_call_output":
        return True
    return has_block(message, "computer_call_output")


def has_block(message: BaseMessage, *kinds: str) -> bool:
    content = () if isinstance(message.content, str) else message.content
    return any(native(block).get("type") in kinds for block in content)


def native(block: str | Block) -> Block:
    """A content block without the wrapper that LangChain puts around a provider's own."""
    if isinstance(block, str):
        return {"type": "text", "text": block}
    return block.get("value", block) if block.get("type") == "non_standard" else block


def blocks(message: BaseMessage) -> Iterator[Block]:
    """`content_blocks`, with the forms that LangChain leaves untranslated made standard too."""
    if isinstance(message.content, str) and is_screenshot(message):
        yield {"type": "image", "url": message.content}
        return
    for block in message.content_blocks:
        yield from _standard(block) if block["type"] == "non_standard" else (block,)


def _standard(block: Block) -> Iterator[Block]:
    match native(block):
        case (
            {"type": "tool_result", "content": inner}
            | {"type": "document", "source": {"content": inner}}
            | {"type": "custom_tool_call_output" | "computer_call_output", "output": inner}
        ) if isinstance(inner, str | list | dict):
            yield from blocks(HumanMessage([inner] if isinstance(inner, dict) else inner))
        case {"type": "input_text", "text": text}:
            yield {"type": "text", "text": text}
        case {"type": "computer_screenshot"} as shot:
            yield {"type": "image", "url": shot.get("image_url")}
        case {"type": "media", "mime_type": str(mime)} as part:  # Gemini
            kind = mime.partition("/")[0]
            kind = kind if kind in KINDS else "file"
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
    """For a block of a message's `content`, in whatever form."""
    return all(b["type"] in KINDS and "text" not in b for b in blocks(HumanMessage([block])))


def media_tokens(block: Block) -> int:
    """Tokens for one of LangChain's standard data blocks, given inline, by URL or by file id."""
    mime, data = _inline(block)
    kind = "text" if mime.endswith(_TEXT_TYPES) else mime.partition("/")[0]
    if "image" in (kind, block["type"]):
        return _image(data, block.get("detail") or block.get("extras", {}).get("detail"))
    if kind in TOKENS_A_SECOND and (seconds := _seconds(data) if data else SECONDS_UNKNOWN):
        return math.ceil(seconds * TOKENS_A_SECOND[kind])
    if kind in BYTES_A_TOKEN and data:
        return math.ceil(len(data) / BYTES_A_TOKEN[kind])
    return PAGE * (_pages(data) or max(1, math.ceil(len(data) / BYTES_A_PAGE)))


def _inline(block: Block) -> tuple[str, bytes]:
    """The block's media type, and its bytes if it holds them."""
    mime, data = block.get("mime_type") or block["type"], block.get("base64")
    if str(block.get("url")).startswith("data:"):
        head, _, data = block["url"].partition(",")
        mime = head.removeprefix("data:").partition(";")[0]
    elif isinstance(own := block.get(block["type"]), dict):  # Bedrock
        data = own.get("source", {}).get("bytes")
    try:
        return mime, data if isinstance(data, bytes) else base64.b64decode(data or "")
    except ValueError:  # The provider judges the file; a count is still needed.
        return mime, bytes(len(data or "") * 3 // 4)


def _image(data: bytes, detail: str | None) -> int:
    import imagesize

    try:
        width, height = imagesize.get(io.BytesIO(data))
    except Exception:  # As for bad base64.
        width = height = 0
    patches = math.ceil(width / PATCH) * math.ceil(height / PATCH) if width > 0 else IMAGE_UNKNOWN
    return min(max(IMAGE_LEAST, patches), IMAGE_MOST.get(str(detail), IMAGE_MOST["auto"]))


def _seconds(data: bytes) -> float | None:
    from tinytag import TinyTag

    try:
        return TinyTag.get(file_obj=io.BytesIO(data), tags=False).duration
    except Exception:  # As for bad base64.
        return None


def _pages(data: bytes) -> int:
    if not data.startswith(b"%PDF"):
        return 0
    from pypdf import PdfReader

    try:
        return len(PdfReader(io.BytesIO(data)).pages)
    except Exception:  # As for bad base64.
        return 0
