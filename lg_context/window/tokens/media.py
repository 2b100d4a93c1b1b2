"""What providers bill for an image, a recording or a document.

Providers differ severalfold. The figures are near the top, since a count that is too low is
corrected only after a call.
"""

import base64
import io
import logging
import math
from functools import cache
from typing import Any

from lg_context.extras import MissingExtraError, require
from lg_context.messages.fields import Block

PATCH = 28  # Claude bills a token for each square of this many pixels, and OpenAI slightly less.
IMAGE_LEAST, IMAGE_UNKNOWN = 258, 1600  # These are Gemini's least, and Claude's for a photo.
# OpenAI caps an image by its `detail` setting. Claude scales one down to 4,784 tokens.
IMAGE_MOST = {"low": 85, "auto": 4784, "original": 12_000}
TOKENS_PER_PAGE = 2300  # Claude reads each page both as text and as an image.
BYTES_PER_PAGE = 100_000  # This is assumed for a document whose pages cannot be counted.
TOKENS_PER_SECOND = {"audio": 32, "video": 300}  # These are Gemini's rates.
# These are used if the duration cannot be read.
BYTES_PER_TOKEN = {"audio": 500, "video": 400, "text": 3}
SECONDS_UNKNOWN = 15  # A recording that is given by its URL is taken to be a short clip.

_TEXT_TYPES = ("json", "xml", "yaml", "javascript")


def media_tokens(block: Block) -> int:
    """Tokens for one of LangChain's standard data blocks, given inline, by URL or by file id."""
    mime, data = _inline(block)
    kind = "text" if mime.endswith(_TEXT_TYPES) else mime.partition("/")[0]
    if "image" in (kind, block["type"]):
        return _image(data, block.get("detail") or block.get("extras", {}).get("detail"))
    if kind in TOKENS_PER_SECOND and (seconds := _seconds(data) if data else SECONDS_UNKNOWN):
        return math.ceil(seconds * TOKENS_PER_SECOND[kind])
    if kind in BYTES_PER_TOKEN and data:
        return math.ceil(len(data) / BYTES_PER_TOKEN[kind])
    return TOKENS_PER_PAGE * (_pages(data) or max(1, math.ceil(len(data) / BYTES_PER_PAGE)))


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
    except Exception:  # The provider judges the file, and a count is still needed.
        width = height = 0
    patches = math.ceil(width / PATCH) * math.ceil(height / PATCH) if width > 0 else IMAGE_UNKNOWN
    return min(max(IMAGE_LEAST, patches), IMAGE_MOST.get(str(detail), IMAGE_MOST["auto"]))


def _seconds(data: bytes) -> float | None:
    try:
        return _reader("tinytag").TinyTag.get(file_obj=io.BytesIO(data), tags=False).duration  # type: ignore[no-any-return]
    except Exception:  # The file is then counted by its size.
        return None


def _pages(data: bytes) -> int:
    try:
        return len(_reader("pypdf").PdfReader(io.BytesIO(data)).pages) if data[:4] == b"%PDF" else 0
    except Exception:  # The file is then counted by its size.
        return 0


@cache
def _reader(module: str) -> Any:
    """A missing extra must not stop the thread, so it is only logged, once."""
    try:
        return require(module, "media")
    except MissingExtraError as error:
        logging.getLogger("lg_context").warning("An attachment is counted by its size. %s", error)
        return None
