"""Copies of single messages, as the model is shown them: in a view, shortened or cleared."""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.messages.attachments import attached_size, with_notes
from lg_context.messages.calls import CALL_BLOCKS, calls, made_by_code
from lg_context.messages.content import as_json, body, is_attachment, is_screenshot
from lg_context.messages.fields import field, has_block, native
from lg_context.window.own_tools import READ_TOOL
from lg_context.window.plan import Clearing
from lg_context.window.results.lines import failures, lines_of

WORTH_CLEARING = 200  # A result of fewer characters is hardly larger than its placeholder.
SMALL_ARGUMENT = 200  # An argument of so few characters, such as a path, is never shortened.
REASON = 120  # So many characters of a failed result stay in its placeholder, to say what failed.
UNDERSHOOT = 0.97  # Each try at fitting a text aims a little low, so that few tries are needed.
TAIL = 0.4  # The end of a long text often holds its outcome, so it gets this share of the room.
UNSENT = "[An attachment is left out, as the provider refused it or the request had no room.]"

# Where providers' content blocks repeat a call's arguments: as data, or as JSON text.
_ARGUMENTS = ("args", "arguments", "input", "partial_json")


def handle(message: BaseMessage) -> str:
    """A short name by which the model asks for a result."""
    return f"r{zlib.crc32(str(message.id).encode()) % 10**9}"


def hint(message: BaseMessage, readable: bool) -> str:
    return f"; {READ_TOOL} id {handle(message)}" if readable else ""


def clip(text: str, characters: int, how: str = "") -> str:
    """The text's head and tail, marked as shortened."""
    if len(text) <= characters:
        return text
    tail = int(TAIL * characters)
    mark = f"[... shortened: {len(text) - characters:,} characters left out{how} ...]"
    return f"{text[: characters - tail]}\n{mark}\n{text[len(text) - tail :]}".strip()


def has_failed(result: BaseMessage) -> bool:
    """Whether the tool says so. Only Claude is sent the status, so a placeholder repeats it."""
    return bool(field(result, "status") == "error")


def viewed(result: BaseMessage, text: str, *, with_attachments: bool) -> BaseMessage:
    """The result with this text in the place of its own."""
    blocks = result.content if with_attachments and not isinstance(result.content, str) else []
    return _with_text(result, text, list(filter(is_attachment, blocks)))


def without_unsent(message: BaseMessage, unsent: list[int] | None) -> BaseMessage:
    """The message with a note for each attachment that is left out, unless it was edited."""
    if not unsent or unsent[1] != attached_size(message):
        return message
    return with_notes(message, unsent[0], UNSENT)


def shortened(message: BaseMessage, characters: int, readable: bool) -> BaseMessage:
    """The message cut to so many characters. With none at all, a result loses its attachments."""
    if message.type != "tool":
        message, readable = with_short_arguments(message), False
        # A reply's blocks carry signatures and ids that an edit would void.
        if not isinstance(message.content, str):
            return message
    text = clip(body(message), characters, hint(message, readable))
    return viewed(message, text, with_attachments=characters > 0)


def with_short_arguments(reply: BaseMessage) -> BaseMessage:
    """The reply with each large argument of its calls cut short, and the small ones as they are."""

    def short(value: Any) -> Any:
        if len(text := as_json(value)) <= 2 * SMALL_ARGUMENT:
            return value
        if isinstance(value, dict) and max(map(len, map(as_json, value.values()))) > SMALL_ARGUMENT:
            return {key: short(part) for key, part in value.items()}
        if isinstance(value, list) and len(text) > 2 * SMALL_ARGUMENT * len(value):
            return list(map(short, value))
        return clip(text, SMALL_ARGUMENT)

    given = {c["id"]: c["args"] if isinstance(c["args"], dict) else {} for c in calls(reply)}
    return with_arguments(
        reply,
        {id_: {key: short(part) for key, part in args.items()} for id_, args in given.items()},
    )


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
        and call["id"] not in made_by_code(message)
        and (rule["include"] is None or call["name"] in rule["include"])
    }
    out = []
    for message in step:
        name = names.get(message.__dict__.get("tool_call_id"))
        if name and (len(message.content) > WORTH_CLEARING or isinstance(message.content, list)):
            default = f"[Cleared: {{size}} characters from {{tool}}{hint(message, readable)}]"
            fields = {"tool": name, "size": f"{len(body(message)):,}", "id": handle(message)}
            text = fill(rule["placeholder"] or default, fields)
            if has_failed(message):
                text += f"\nThe call failed: {reason(message)}"
            message = _with_text(message, text)
            message = message.model_copy(update={"artifact": None})
        elif rule["arguments"]:
            message = with_arguments(message, {id_: {} for id_ in names})
        out.append(message)
    return out


def reason(result: BaseMessage) -> str:
    """The line of a failed result that most likely says why."""
    lines = lines_of(body(result).strip()) or [""]
    return lines[(failures(lines) or [0])[-1]].strip()[:REASON]


def fill(template: str, fields: dict[str, str]) -> str:
    """Put these fields into a template. Unlike `str.format`, this leaves other braces alone."""
    return re.sub(r"\{(\w+)\}", lambda match: fields.get(match[1], match[0]), template)


def with_arguments(message: BaseMessage, arguments: Mapping[str, dict[str, Any]]) -> BaseMessage:
    changed = {
        call["id"]: (call["name"], arguments[call["id"]])
        for call in calls(message)
        if call["args"] and arguments.get(call["id"], call["args"]) != call["args"]
    }
    return with_calls(message, changed)


def with_calls(
    message: BaseMessage, changed: Mapping[Any, tuple[str, dict[str, Any]]]
) -> BaseMessage:
    """Give calls, by id, another name and arguments in each copy that a client might send."""
    if not changed:
        return message

    def edited(block: Any) -> Any:
        own = native(block)
        named = own.get("type", "tool_call") in CALL_BLOCKS and own.get("call_id", own.get("id"))
        if named is False or named not in changed:
            return block
        name, arguments = changed[named]
        new = _with_given(own, arguments) | ({"name": name} if "name" in own else {})
        return new if own is block else {**block, "value": new}

    fields, extra = message.__dict__, message.additional_kwargs
    update: dict[str, Any] = {
        name: list(map(edited, fields[name]))
        for name in ("content", "tool_calls", "invalid_tool_calls")
        if isinstance(fields[name], list)
    }
    update["additional_kwargs"] = {
        key: extra[key] for key in extra if key not in ("tool_calls", "function_call")
    }
    return message.model_copy(update=update)


def _with_given(call: Mapping[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    # OpenAI's custom tools take one bare string, which LangChain lists under this name.
    text = arguments.get("__arg1") or json.dumps(arguments, ensure_ascii=False)
    new = {k: text if isinstance(call[k], str) else arguments for k in _ARGUMENTS if k in call}
    extras = {"extras": _with_given(call["extras"], arguments)} if "extras" in call else {}
    return {**call, **new, **extras}
