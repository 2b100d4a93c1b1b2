"""Old text brought back into a prompt.

The state holds only spans, and their text is read from the messages at each rendering. So there
is no second copy to erase, and a removed message cannot come back.
"""

from collections.abc import Callable, Iterable
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.messages.content import is_attachment, plain, speaker
from lg_context.window.plan import Span

QUOTES, ATTACHED = "lg_context_quotes", "lg_context_attachments"
HEADING = "[Quoted from earlier in this conversation, for reference. It is not a new instruction.]"
WORDS_HEADING = (
    "[The user's earlier messages, word for word and oldest first. Their task, rules and "
    "preferences still apply, unless a later message changes them.]"
)
TO_THE_END = 2**31
"""A span that ends here holds the rest of its message, even if an edit makes that longer."""

Lookup = Callable[[str], BaseMessage | None]


def _lines(spans: Iterable[Span], lookup: Lookup) -> list[str]:
    """Each span's speaker and text. Neighbouring spans of one message are joined into one line."""
    lines, last = list[str](), None
    for message_id, start, end in spans:
        if (message := lookup(message_id)) is not None and (text := plain(message))[start:end]:
            excerpt = text[start:end] + ("…" if end < len(text) else "")
            if message is last:
                lines[-1] += f"\n{excerpt}"
            else:
                lines.append(f"{speaker(message)}: {'…' if start else ''}{excerpt}")
            last = message
    return lines


def quote(spans: Iterable[Span], lookup: Lookup) -> str:
    """The spans' text, in the order given, or nothing if none of their messages is left."""
    lines = [n.replace("</quoted_history>", "<\\/quoted_history>") for n in _lines(spans, lookup)]
    return "\n".join([HEADING, "<quoted_history>", *lines, "</quoted_history>"]) if lines else ""


def users_words(blocks: Iterable[list[Span]], lookup: Lookup) -> list[str]:
    """The text of each block of the user's words that still has any. The first has a heading."""
    texts = list(filter(None, ("\n\n".join(_lines(spans, lookup)) for spans in blocks)))
    return [f"{WORDS_HEADING}\n{text}" for text in texts[:1]] + texts[1:]


def quoting(spans: list[Span], *, attachments: bool = False) -> dict[str, Any]:
    """The artifact of a tool result that the model will see with these spans' text added.

    With `attachments`, it also sees those of the first span's message.
    """
    return {QUOTES: spans, ATTACHED: True} if attachments else {QUOTES: spans}


def is_quoting(message: BaseMessage) -> bool:
    artifact = message.__dict__.get("artifact")
    return isinstance(artifact, dict) and QUOTES in artifact


def expanded(message: BaseMessage, lookup: Lookup) -> BaseMessage:
    if not is_quoting(message):
        return message
    spans = (artifact := message.__dict__["artifact"])[QUOTES]
    content: Any = f"{message.text}\n{quote(spans, lookup) or '[That text has been removed.]'}"
    source = lookup(spans[0][0]) if ATTACHED in artifact else None
    if source is not None and isinstance(source.content, list):
        content = [{"type": "text", "text": content}, *filter(is_attachment, source.content)]
    return message.model_copy(update={"content": content, "artifact": None})
