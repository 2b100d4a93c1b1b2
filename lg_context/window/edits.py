"""Copies of single messages, shortened or cleared."""

import re
import zlib
from collections.abc import Collection
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.window import media
from lg_context.window.plan import Clearing
from lg_context.window.text import body, calls

READ_TOOL, RECALL_TOOL, FIND_TOOL = OWN_TOOLS = ("read_result", "recall", "find_tools")
WORTH_CLEARING = 200  # Characters. A shorter result is no larger than its placeholder.

# Where each provider's content block repeats a call's arguments, and what empty ones look like.
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "function_call": {"arguments": "{}"},
    "custom_tool_call": {"input": ""},
    "tool_use": {"input": {}, "partial_json": "{}"},
    "tool_call": {"args": {}},
}
_BINDS_THINKING = re.compile(r"claude-[a-z]+-(?:5[-.][1-9](?!\d)|[6-9])")


def handle(message: BaseMessage) -> str:
    """A short name by which the model asks for a result."""
    return f"r{zlib.crc32(str(message.id).encode()) % 10**9}"


def _hint(message: BaseMessage, readable: bool) -> str:
    return f"; {READ_TOOL} id {handle(message)}" if readable else ""


def clip(text: str, characters: int, hint: str = "") -> str:
    """The text's head and tail, marked as shortened."""
    if len(text) <= characters:
        return text
    tail = characters * 2 // 5
    mark = f"[... shortened: {len(text) - characters:,} characters left out{hint} ...]"
    return f"{text[: characters - tail]}\n{mark}\n{text[len(text) - tail :]}".strip()


def shortened(message: BaseMessage, characters: int, readable: bool) -> BaseMessage:
    """With no characters left, attachments and a call's arguments go too."""
    if message.type != "tool":
        message = without_arguments(message, {call["id"] for call in calls(message)})
        readable = False
        if not isinstance(message.content, str):  # Its blocks are tied to signatures and ids.
            return message
    content: Any = clip(body(message), characters, _hint(message, readable))
    if characters and not isinstance(message.content, str):
        attached = [block for block in message.content_blocks if block["type"] in media.KINDS]
        if attached := [block for block in attached if "text" not in block]:
            content = [{"type": "text", "text": content}, *attached]
    return message.model_copy(update={"content": content})


def cleared(step: list[BaseMessage], rule: Clearing, readable: bool) -> list[BaseMessage]:
    """A step's messages, with the results that the rule covers replaced by placeholders."""
    names = {
        call["id"]: call["name"]
        for message in step
        for call in calls(message)
        if call["name"] not in rule["exclude"]
        and (rule["include"] is None or call["name"] in rule["include"])
    }
    out = []
    for message in step:
        name = names.get(message.__dict__.get("tool_call_id"))
        if name and (len(message.content) > WORTH_CLEARING or isinstance(message.content, list)):
            default = f"[Cleared: {{size}} characters from {{tool}}{_hint(message, readable)}]"
            fields = {"tool": name, "size": f"{len(body(message)):,}", "id": handle(message)}
            content = fill(rule["placeholder"] or default, fields)
            message = message.model_copy(update={"content": content, "artifact": None})
        elif rule["arguments"]:
            message = without_arguments(message, names)
        out.append(message)
    return out


def fill(template: str, fields: dict[str, str]) -> str:
    """Unlike `str.format`, leaves all other braces alone."""
    return re.sub(r"\{(\w+)\}", lambda match: fields.get(match[1], match[0]), template)


def without_arguments(message: BaseMessage, call_ids: Collection[str]) -> BaseMessage:
    made = message.__dict__.get("tool_calls", ())
    if not any(call["args"] and call["id"] in call_ids for call in made):
        return message

    def emptied(block: Any) -> Any:
        if isinstance(block, dict) and block.get("call_id", block.get("id")) in call_ids:
            empty = _ARGUMENTS.get(block.get("type", ""), {})
            return {key: empty.get(key, value) for key, value in block.items()}
        return block

    content, extra = message.content, message.additional_kwargs
    return message.model_copy(
        update={
            "content": content if isinstance(content, str) else list(map(emptied, content)),
            "tool_calls": [{**c, "args": {}} if c["id"] in call_ids else c for c in made],
            "additional_kwargs": {
                key: extra[key] for key in extra if key not in ("tool_calls", "function_call")
            },
        }
    )


def without_stale_thinking(message: BaseMessage, refused: bool) -> BaseMessage:
    """Claude 5.1 and later refuse thinking whose prompt has been edited since, but not its absence.

    Other models want theirs back untouched.
    """
    if isinstance(message.content, str):
        return message
    model = message.response_metadata.get("model_name") or message.response_metadata.get("model")
    if not (refused or _BINDS_THINKING.search(str(model))):
        return message
    content = [block for block in message.content if not _is_thinking(block)]
    if len(content) == len(message.content):
        return message
    return message.model_copy(update={"content": content})


def _is_thinking(block: Any) -> bool:
    kind = isinstance(block, dict) and block.get("value", block).get("type")
    return kind in ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
