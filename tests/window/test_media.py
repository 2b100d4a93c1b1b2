import base64
import io
import struct
import sys
import wave

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from PIL import Image
from pypdf import PdfWriter

from lg_context import Budget
from lg_context.messages.content import body
from lg_context.window.placeholders import shortened
from lg_context.window.tokens import media
from tests.support import words


def png(width, height):
    Image.new("1", (width, height)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def pdf(pages, padding=0):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(612, 792)
    writer.add_attachment("padding", bytes(padding))
    writer.write(file := io.BytesIO())
    return file.getvalue()


def wav(seconds, rate):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes(bytes(2 * rate * seconds))
    return file.getvalue()


def mp4(seconds, size):
    def box(kind, content):
        return struct.pack(">I4s", 8 + len(content), kind) + content

    header = box(b"mvhd", struct.pack(">5I", 0, 0, 0, 1000, 1000 * seconds) + bytes(80))
    return (
        box(b"ftyp", b"mp42" + bytes(4) + b"mp42isom")
        + box(b"moov", header)
        + box(b"mdat", bytes(size))
    )


def b64(data):
    return base64.b64encode(data).decode()


def tokens(block):
    budget = Budget(100_000)
    return budget.count([HumanMessage([block])]) - budget.count([HumanMessage([])])


def forms(kind, mime, data):
    """The same attachment, as each client's users write it."""
    text, format_ = b64(data), mime.partition("/")[2]
    url, own = f"data:{mime};base64,{text}", "document" if kind == "file" else kind
    yield {"type": kind, "base64": text, "mime_type": mime}
    yield {"type": kind, "source_type": "base64", "data": text, "mime_type": mime}
    yield {"type": kind, "url": url}
    yield {"type": "media", "mime_type": mime, "data": text}
    yield {"type": "media", "mime_type": mime, "data": data}
    yield {"type": f"{own}_url", f"{own}_url": {"url": url}}
    if kind != "audio":
        yield {own: {"format": format_, "source": {"bytes": data}}}
    if kind in ("image", "file"):
        anthropic = {"type": own, "source": {"type": "base64", "media_type": mime, "data": text}}
        yield anthropic
        yield {"type": "document", "source": {"type": "content", "content": [anthropic]}}
    if kind == "image":
        yield {"type": "image_url", "image_url": url}
        yield {"type": "input_image", "image_url": url}
        yield {"type": "image", "image": {"format": format_, "source": {"bytes": data}}}
    elif kind == "file":
        yield {"type": "file", "file": {"file_data": url, "filename": "a.pdf"}}
        yield {"type": "input_file", "file_data": url, "filename": "a.pdf"}
    elif kind == "audio":
        yield {"type": "input_audio", "input_audio": {"data": text, "format": format_}}


@pytest.mark.parametrize(
    ("kind", "mime", "data", "billed"),
    [
        ("image", "image/png", png(1000, 1000), 36 * 36),
        ("file", "application/pdf", pdf(2, padding=300_000), 2 * 2300),
        ("audio", "audio/wav", wav(10, 8000), 320),
        ("audio", "audio/wav", wav(10, 48_000), 320),
        ("video", "video/mp4", mp4(4, 2_000_000), 1200),
    ],
    ids=["image", "pdf", "small audio", "large audio", "video"],
)
def test_an_attachment_counts_the_same_in_every_form(kind, mime, data, billed):
    blocks = list(forms(kind, mime, data))

    assert [tokens(block) for block in blocks] == [billed] * len(blocks)
    assert {body(HumanMessage([block])) for block in blocks} == {f"[{kind}]"}


@pytest.mark.parametrize(
    ("side", "detail", "billed"),
    [
        (16, None, 258),
        (2048, None, 4784),
        (2048, "high", 4784),
        (2048, "low", 85),
        (2048, "original", 74 * 74),
    ],
)
def test_an_image_counts_by_its_size_and_detail(side, detail, billed):
    link = {"url": f"data:image/png;base64,{b64(png(side, side))}", "detail": detail}

    assert tokens({"type": "image_url", "image_url": link}) == billed


@pytest.mark.parametrize(
    ("block", "billed"),
    [
        ({"type": "image", "url": "https://example.com/a.png"}, 1600),
        ({"type": "image", "base64": "not base64!", "mime_type": "image/png"}, 1600),
        ({"type": "file", "file_id": "file-1"}, 2300),
        (
            {
                "type": "file",
                "base64": b64(b"%PDF" + bytes(250_000)),
                "mime_type": "application/pdf",
            },
            6900,
        ),
        ({"type": "file", "base64": b64(b"a,b\n" * 300), "mime_type": "text/csv"}, 400),
        ({"type": "file", "base64": b64(b"[1]\n" * 300), "mime_type": "application/json"}, 400),
        ({"type": "audio", "base64": b64(bytes(50_000)), "mime_type": "audio/webm"}, 100),
        ({"type": "media", "mime_type": "video/mp4", "file_uri": "gs://bucket/a.mp4"}, 4500),
    ],
)
def test_an_attachment_that_cannot_be_measured_gets_a_typical_figure(block, billed):
    assert tokens(block) == billed


def test_an_image_inside_anthropics_own_result_block_is_not_counted_as_text():
    source = {"type": "base64", "media_type": "image/png", "data": b64(png(1000, 1000))}
    content = [{"type": "text", "text": "Here."}, {"type": "image", "source": source}]

    result = HumanMessage([{"type": "tool_result", "tool_use_id": "1", "content": content}])

    assert body(result) == "Here.\n[image]"
    assert 1296 < Budget(100_000).counter.step([result]) < 1310


def test_a_shortened_result_keeps_its_attachments_as_they_were_written():
    for block in forms("image", "image/png", png(100, 100)):
        result = ToolMessage([{"type": "text", "text": words(500)}, block], tool_call_id="1")

        text, attached = shortened(result, 100, readable=False).content

        assert "shortened" in text["text"]
        assert attached == block


def test_without_the_media_extra_a_document_is_counted_by_its_size(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "pypdf", None)
    monkeypatch.setattr(media, "_reader", media._reader.__wrapped__)
    data = base64.b64encode(b"%PDF" + bytes(250_000)).decode()
    block = {"type": "file", "mime_type": "application/pdf", "base64": data}
    assert media.media_tokens(block) == 3 * media.TOKENS_PER_PAGE
    assert "'media' extra" in caplog.text
