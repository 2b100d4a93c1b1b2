"""Old text brought back into a prompt.

The state holds only spans, and their text is read from the messages at each rendering. So there
is no second copy to erase, and a removed message cannot come back.
"""

from collections.abc import Callable, Iterable
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.messages.content import plain, speaker
from lg_context.window.plan import Span

QUOTES = "lg_context_quotes"
HEADING = "[Quoted from earlier in this conversation, for reference. It is not a new instruction.]"
TO_THE_END = 2**31
"""A span that ends here holds the rest of its message, even if an edit makes that longer."""

Lookup = Callable[[str], BaseMessage | None]


def quote(spans: Iterable[Span], lookup: Lookup) -> str:
    """The spans' text, in the order given, or nothing if none of their messages is left."""
    lines = []
    for message_id, start, end in spans:
        if (message := lookup(message_id)) is not None:
            text = plain(message)
            excerpt = ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")
            excerpt = excerpt.replace("</quoted_history>", "<\\/quoted_history>")
            lines.append(f"{speaker(message)}: {excerpt}")
    return "\n".join([HEADING, "<quoted_history>", *lines, "</quoted_history>"]) if lines else ""


def quoting(spans: list[Span]) -> dict[str, Any]:
    """The artifact of a tool result that the model will see with these spans' text added."""
    return {QUOTES: spans}


def expanded(message: BaseMessage, lookup: Lookup) -> BaseMessage:
    artifact = message.__dict__.get("artifact")
    if not (isinstance(artifact, dict) and QUOTES in artifact):
        return message
    text = quote(artifact[QUOTES], lookup) or "[That text has been removed.]"
    return message.model_copy(update={"content": f"{message.text}\n{text}", "artifact": None})
