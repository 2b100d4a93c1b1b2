"""The tool with which the model reads a cleared or shortened result again."""

import json
import math
import re
from itertools import islice
from typing import Annotated, Any

from langchain_core.messages import BaseMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import InjectedState

from lg_context.messages.content import has_attachment, plain
from lg_context.nodes.base import as_mapping
from lg_context.nodes.editor import read_messages
from lg_context.window.options import whole_number
from lg_context.window.own_tools import READ_TOOL
from lg_context.window.placeholders import handle
from lg_context.window.quotes import quoting
from lg_context.window.tokens.tokenizer import estimate

AROUND = 160  # So many characters are shown on each side of a match, which is about two lines.
SAMPLE = 20_000  # So many characters are enough to estimate how many make a token.

Answer = tuple[str, dict[str, Any] | None]


def read_result_tool(*, page_tokens: int = 1000, messages_key: str = "messages") -> BaseTool:
    """Lets the model read a shortened or folded result again, in pages of `page_tokens`.

    Give it to `Budget` and to your `ToolNode`, and placeholders will point to it.
    """
    whole_number("page_tokens", page_tokens, least=1)

    def read(
        id: str, state: Annotated[Any, InjectedState], page: int = 1, search: str = ""
    ) -> Answer:
        messages = reversed(read_messages(as_mapping(state), messages_key))
        results = (message for message in messages if message.type == "tool")
        found = next((m for m in results if id in (handle(m), m.id, m.tool_call_id)), None)  # type: ignore[attr-defined]
        if found is None:
            return "There is no such result. Use the id that its placeholder gives.", None
        return _read(found, page, search, page_tokens)

    return StructuredTool.from_function(
        read,
        name=READ_TOOL,
        description="Read a folded or shortened tool result again, by page or by exact search.",
        response_format="content_and_artifact",
    )


def _read(result: BaseMessage, page: int, search: str, page_tokens: int) -> Answer:
    text = plain(result)
    sample = text[:SAMPLE] if text.isascii() else text[:: len(text) // SAMPLE + 1]
    size = max(1, page_tokens * len(sample) // max(1, estimate(sample)))
    page = max(1, page)
    if not search:
        pages = max(1, math.ceil(len(text) / size))
        if page > pages:
            return f"The last page is {pages}.", None
        span = [result.id, (page - 1) * size, page * size]
        return f"Page {page} of {pages}.", quoting(
            [span], attachments=page == 1 and has_attachment(result)
        )
    each = max(1, size // (2 * AROUND + len(search)))
    # The model may quote a packed view, which lacks the original's escapes and JSON's spacing.
    forms = "|".join(map(re.escape, {search, _escaped(search)}))
    spaced = re.sub(r"(?<=[:,])(?=[^|])", r"\\s*", forms)
    pattern = re.compile(f"(?:{spaced}).{{0,{AROUND}}}", re.I | re.S)
    matches = list(islice(pattern.finditer(text), (page - 1) * each, page * each + 1))
    if not matches:
        return "No match.", None
    spans = [[result.id, max(0, match.start() - AROUND), match.end()] for match in matches[:each]]
    more = f" There are more on page {page + 1} of this search." if len(matches) > each else ""
    return f"Matches: {len(spans)}.{more}", quoting(spans)


def _escaped(text: str) -> str:
    return "".join(each if each.isascii() else json.dumps(each)[1:-1] for each in text)
