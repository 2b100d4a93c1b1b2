"""Taking a model's reasoning out of its reply.

Reasoning comes signed or encrypted, so we can neither search nor edit it, but the provider can
still read it. We must assume that it contains anything that the model could see.
"""

from typing import Any

from lg_context.messages.calls import call_ids
from lg_context.messages.fields import field, native_blocks, role
from lg_context.messages.matching import PLACEHOLDER
from lg_context.values import with_parts

THINKING = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
SEALED_BLOCKS = (*THINKING, "function_call_signature")
SEALED_FIELDS = {
    "signature",
    "thought_signature",
    "thoughtSignature",
    "__gemini_function_call_thought_signatures__",
    "reasoning_details",
    "thinking_blocks",
    "logprobs",  # These spell out the reply token by token, where no search finds a text.
}
# Signatures are looked for only under these fields, and so never in a call's arguments.
CARRIERS = {"extras", "extra_content", "google", "provider_specific_fields", "tool_calls", "value"}
# OpenAI refuses these blocks without the reasoning that led to them, so they are dropped too.
HOSTED_CALLS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "mcp_call",
    "server_tool_call",
    "server_tool_result",
)


def without_reasoning(message: Any) -> Any:
    """The message without reasoning and signatures, or the same object if it has none."""
    if role(message) != "ai":
        return message
    extra = field(message, "additional_kwargs") or {}
    first = [extra.get("reasoning"), *native_blocks(message)]
    by_openai = any(isinstance(b, dict) and str(b.get("id")).startswith("rs_") for b in first)
    old = {name: field(message, name) for name in ("content", "tool_calls", "response_metadata")}
    old["additional_kwargs"] = extra
    new = {name: _unsigned(part) for name, part in old.items()}
    new["additional_kwargs"] = _without_loose(new["additional_kwargs"], by_openai)
    if isinstance(content := new["content"], list):
        kept = [block for block in content if not _is_sealed(block, by_openai)]
        new["content"] = list(map(_without_item_id, kept)) if by_openai else kept
        if content and not kept:
            new["content"] = "" if call_ids(message) else PLACEHOLDER
    if by_openai and new["response_metadata"]:
        new["response_metadata"] = _dropped(new["response_metadata"], "id")
    message = with_parts(message, {name: part for name, part in new.items() if part != old[name]})
    if isinstance(message, dict) and (plain := _without_loose(_unsigned(message))) != message:
        return plain
    return message


def _is_sealed(block: Any, by_openai: bool) -> bool:
    if not isinstance(block, dict):
        return False
    kind = block.get("type")
    if kind == "non_standard":
        return _is_sealed(block.get("value"), by_openai)
    if kind == "compaction":  # Claude's compaction block is plain text, so it can be redacted.
        return "encrypted_content" in block
    return kind in SEALED_BLOCKS or (by_openai and kind in HOSTED_CALLS)


def _unsigned(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unsigned, value))
    if not isinstance(value, dict):
        return value
    return {
        key: _unsigned(part) if key in CARRIERS else part
        for key, part in value.items()
        if key not in SEALED_FIELDS or not part
    }


def _without_loose(fields: dict[str, Any], by_openai: bool = False) -> dict[str, Any]:
    """The fields without the reasoning that some clients store outside the content."""
    if fields.get("reasoning"):
        fields = _dropped(fields, "reasoning")
    if fields.get("reasoning_content"):  # DeepSeek refuses a tool call that lacks this field.
        fields = {**fields, "reasoning_content": PLACEHOLDER}
    return _dropped(fields, "__openai_function_call_ids__") if by_openai else fields


def _without_item_id(block: Any) -> Any:
    if not isinstance(block, dict):
        return block
    if "extras" in block:
        block = {**block, "extras": _dropped(block["extras"], "item_id")}
    optional = block.get("type") in ("text", "refusal", "function_call", "custom_tool_call")
    return _dropped(block, "id") if optional else block


def _dropped(fields: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: part for key, part in fields.items() if key != name}
