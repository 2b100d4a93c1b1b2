"""Copies of single messages, shortened or cleared."""

import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.messages.calls import calls
from lg_context.messages.content import body, is_attachment, is_screenshot
from lg_context.messages.fields import has_block, native
from lg_context.window.own_tools import READ_TOOL
from lg_context.window.plan import Clearing

WORTH_CLEARING = 200  # A result of fewer characters is hardly larger than its placeholder.
TAIL = 0.4  # The end of a long text often holds its outcome, so it gets this share of the room.


# Where providers' content blocks repeat a call's arguments: as data, or as JSON text.
_CALLS = ("function_call", "custom_tool_call", "tool_use", "tool_call", "invalid_tool_call")
_ARGUMENTS = ("args", "arguments", "input", "partial_json")


def handle(message: BaseMessage) -> str:
    """A short name by which the model asks for a result."""
    return f"r{zlib.crc32(str(message.id).encode()) % 10**9}"


def _hint(message: BaseMessage, readable: bool) -> str:
    return f"; {READ_TOOL} id {handle(message)}" if readable else ""


def clip(text: str, characters: int, hint: str = "") -> str:
    """The text's head and tail, marked as shortened."""
    if len(text) <= characters:
        return text
    tail = int(TAIL * characters)
    mark = f"[... shortened: {len(text) - characters:,} characters left out{hint} ...]"
    return f"{text[: characters - tail]}\n{mark}\n{text[len(text) - tail :]}".strip()


def shortened(message: BaseMessage, characters: int, readable: bool) -> BaseMessage:
    """The message cut to so many characters. A reply loses its calls' arguments, and with no
    characters at all a result loses its attachments."""
    if message.type != "tool":
        message = without_arguments(message, {call["id"] for call in calls(message)})
        readable = False
        # A reply's blocks carry signatures and ids that an edit would void.
        if not isinstance(message.content, str):
            return message
    text = clip(body(message), characters, _hint(message, readable))
    kept = message.content if characters and not isinstance(message.content, str) else []
    return _with_text(message, text, list(filter(is_attachment, kept)))


def _with_text(message: BaseMessage, text: str, attached: Sequence[Any] = ()) -> BaseMessage:
    """With other text, in the same form: OpenAI insists on that for custom and computer tools."""
    content: Any = [{"type": "text", "text": text}, *attached] if attached else text
    if is_screenshot(message):
        return message
    if has_block(message, "custom_tool_call_output"):
        content = [{"type": "custom_tool_call_output", "output": text}]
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
            message = _with_text(message, fill(rule["placeholder"] or default, fields))
            message = message.model_copy(update={"artifact": None})
        elif rule["arguments"]:
            message = without_arguments(message, names)
        out.append(message)
    return out


def fill(template: str, fields: dict[str, str]) -> str:
    """Put these fields into a template. Unlike `str.format`, this leaves other braces alone."""
    return re.sub(r"\{(\w+)\}", lambda match: fields.get(match[1], match[0]), template)


def without_arguments(message: BaseMessage, call_ids: Collection[str]) -> BaseMessage:
    """Empty these calls' arguments in every place, since clients send whichever copy they find."""
    if not any(call["args"] and call["id"] in call_ids for call in calls(message)):
        return message

    def emptied(block: Any) -> Any:
        own = native(block)
        named = own.get("type", "tool_call") in _CALLS and own.get("call_id", own.get("id"))
        if named not in call_ids:
            return block
        return _emptied(own) if own is block else {**block, "value": _emptied(own)}

    fields, extra = message.__dict__, message.additional_kwargs
    update: dict[str, Any] = {
        name: list(map(emptied, fields[name]))
        for name in ("content", "tool_calls", "invalid_tool_calls")
        if isinstance(fields[name], list)
    }
    update["additional_kwargs"] = {
        key: extra[key] for key in extra if key not in ("tool_calls", "function_call")
    }
    return message.model_copy(update=update)


def _emptied(call: Mapping[str, Any]) -> dict[str, Any]:
    empty = {key: "{}" if isinstance(call[key], str) else {} for key in _ARGUMENTS if key in call}
    return {**call, **empty, **({"extras": _emptied(call["extras"])} if "extras" in call else {})}
