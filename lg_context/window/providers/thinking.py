"""Which of a reply's thinking blocks a provider takes back."""

import re
from itertools import dropwhile
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.messages.fields import has_block, native
from lg_context.messages.reasoning import THINKING

CUT_OFF = "[This reply was cut off.]"
_BINDS_THINKING = re.compile(r"claude-[a-z]+-(?:5[-.][1-9](?!\d)|[6-9])")


def has_bound_thinking(message: BaseMessage, refused: bool) -> bool:
    """Whether a reply's thinking is valid only after the very prompt that it was written for.

    Claude 5.1 and later refuse it otherwise, and accept its absence. Other models want theirs back,
    unless the provider has `refused` it.
    """
    if not has_block(message, *THINKING):
        return False
    about = message.response_metadata
    if refused and about.get("model_provider") not in ("openai", "google_genai"):
        return True
    return bool(_BINDS_THINKING.search(str(about.get("model_name") or about.get("model"))))


def without_bound_thinking(message: BaseMessage, refused: bool) -> BaseMessage:
    if not has_bound_thinking(message, refused):
        return message
    content = [block for block in message.content if not _is_thinking(block)]
    return message.model_copy(update={"content": content})


def without_loose_reasoning(message: BaseMessage) -> BaseMessage:
    """A reply that ran out of tokens can end in reasoning. OpenAI and Claude both refuse that."""
    content, extra = message.content, message.additional_kwargs
    # With output_version="v0", OpenAI's client keeps reasoning here.
    if not content and "reasoning" in extra:
        extra = {key: extra[key] for key in extra if key != "reasoning"}
        return message.model_copy(update={"additional_kwargs": extra})
    if isinstance(content, str) or not content or not _is_thinking(content[-1]):
        return message
    content = list(dropwhile(_is_thinking, reversed(content)))[::-1]
    return message.model_copy(update={"content": content or [{"type": "text", "text": CUT_OFF}]})


def _is_thinking(block: Any) -> bool:
    return native(block).get("type") in THINKING
