"""What particular providers need of a request, beyond the rules that every prompt obeys."""

import re
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import BaseMessage

from lg_context.models import setting
from lg_context.window.usage import seams
from lg_context.window.view import Window

# For clients and compatible servers that do not raise LangChain's own error.
_TOO_LONG = re.compile(
    r"context[ _]length|context window|context size|(?:prompt|input) is too long"
    r"|input token count.*exceeds",
    re.I,
)
_STALE_THINKING = re.compile(r"bound to a different conversation|signature.{0,10}thinking", re.I)


def is_too_long(error: Exception) -> bool:
    return isinstance(error, ContextOverflowError) or bool(_TOO_LONG.search(str(error)))


def is_stale_thinking(error: Exception) -> bool:
    return bool(_STALE_THINKING.search(str(error)))


def check_stateless(model: Any) -> None:
    if setting(model, "use_previous_response_id"):
        raise ValueError(
            "use_previous_response_id makes the provider replay the old history, which undoes "
            "both compaction and deletion. Create the model without it."
        )


def request(window: Window, model: Any, cache_breakpoints: bool) -> list[BaseMessage]:
    """The whole prompt, as `model` is to be sent it."""
    system = [window.budget.system_prompt] if window.budget.system_prompt else []
    prompt: list[BaseMessage] = [*system, *window.prompt()]
    if not cache_breakpoints or "anthropic" not in str(setting(model, "_llm_type")):
        return prompt
    # Anthropic caches only up to a marked block, and takes four marks.
    if any(map(_is_marked, prompt)) or setting(model, "cache_control"):
        return prompt
    for steps in seams(window):
        end = len(system) + sum(len(step.shown) for step in window.steps[:steps])
        for index in range(end - 1, -1, -1):
            if marked := _marked(prompt[index]):
                prompt[index] = marked
                break
    return prompt


def _is_marked(message: BaseMessage) -> bool:
    blocks = () if isinstance(message.content, str) else message.content
    return any(isinstance(block, dict) and "cache_control" in block for block in blocks)


def _marked(message: BaseMessage) -> BaseMessage | None:
    *rest, last = [message.content] if isinstance(message.content, str) else message.content or [""]
    block = {"type": "text", "text": last} if isinstance(last, str) else last
    if block.get("type") != "text" or not block["text"].strip():
        return None
    content = [*rest, {**block, "cache_control": {"type": "ephemeral"}}]
    return message.model_copy(update={"content": content})
