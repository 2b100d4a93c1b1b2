"""What providers bill for an image, a document, audio or video. Where they differ, near the top."""

import base64
import io
import math
from collections.abc import Mapping
from typing import Any

IMAGE_MIN, IMAGE_MAX, IMAGE_LOW_DETAIL, PIXELS_A_TOKEN = 258, 1600, 85, 750
PAGE = 1500
BYTES_A_PAGE = 100_000  # For a document whose pages cannot be counted.
BYTES_A_TOKEN = {"audio": 500, "video": 400, "text": 3}

KINDS = frozenset({"image", "file", "audio", "video", "text-plain"})


def media_tokens(block: Mapping[str, Any]) -> int:
    """Tokens for one of LangChain's standard data blocks, given inline, by URL or by file id."""
    data = block.get("base64") or ""
    kind = (block.get("mime_type") or block["type"]).partition("/")[0]
    if kind == "image":
        low = block.get("extras", {}).get("detail") == "low"
        return IMAGE_LOW_DETAIL if low else _image(data)
    size = len(data) * 3 // 4
    if kind in BYTES_A_TOKEN and size:
        return math.ceil(size / BYTES_A_TOKEN[kind])
    return PAGE * (_pages(data) or max(1, math.ceil(size / BYTES_A_PAGE)))


def _image(data: str) -> int:
    import imagesize

    try:
        width, height = imagesize.get(io.BytesIO(base64.b64decode(data)))
    except Exception:  # The provider judges the file; a count is still needed.
        return IMAGE_MAX
    if width <= 0:
        return IMAGE_MAX
    return min(IMAGE_MAX, IMAGE_MIN + int(width * height) // PIXELS_A_TOKEN)


def _pages(data: str) -> int:
    if not data.startswith("JVBER"):  # "%PDF"
        return 0
    from pypdf import PdfReader

    try:
        return len(PdfReader(io.BytesIO(base64.b64decode(data))).pages)
    except Exception:  # As for images.
        return 0
