"""Which turns may be cached, and what of a message stays the same from one call to the next."""

from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from lg_context.cache.entries import Hit
from lg_context.messages.calls import calls
from lg_context.messages.fields import Block, native, native_blocks
from lg_context.messages.kinds import ENDINGS, endings, is_paused
from lg_context.messages.reasoning import THINKING
from lg_context.provenance import OURS

_FINISHED = {"stop", "end_turn", "stop_sequence", "completed", "complete", "eos", "eos_token"}
_KEPT_METADATA = ("model", "model_name", "model_provider", "output_version", *ENDINGS)
# Providers tie reasoning and item ids to one conversation, so a reused reply must have neither.
_REASONING = set(THINKING)
_VOLATILE = {"id", "index", "call_id", "tool_use_id", "cache_control", "extras", "signature"}
# These keys and block types repeat `AIMessage.tool_calls` in a provider's own form.
_CALLS = {"tool_calls", "tool_call", "tool_use", "function_call"}


def stable_content(message: BaseMessage) -> Any:
    """The content without ids and reasoning; a string if it is nothing but text."""
    if isinstance(message.content, str):
        return message.content
    generated = isinstance(message, AIMessage)
    given = (native(block) if isinstance(block, str) else block for block in message.content)
    blocks = [_stable_block(block, generated) for block in given]
    blocks = [block for block in blocks if block.get("type") not in _REASONING | _CALLS]
    if all(block.keys() == {"type", "text"} and block["type"] == "text" for block in blocks):
        return ("" if generated else "\n").join(block["text"] for block in blocks)
    return blocks


def _stable_block(block: Block, generated: bool) -> dict[str, Any]:
    # An attachment's id may be all that identifies its file, so keep it unless LangChain made it.
    named = block.get("type") != "text" and not str(block.get("id")).startswith("lc_")
    dropped = _VOLATILE if generated else {"cache_control"} if named else {"cache_control", "id"}
    return {key: value for key, value in block.items() if key not in dropped and value != []}


def stable_extras(message: BaseMessage) -> dict[str, Any]:
    return {
        key: value
        for key, value in message.additional_kwargs.items()
        if value is not None
        and key not in _REASONING | _CALLS
        and not key.startswith((OURS, "__gemini"))
    }


def unfit(turn: Sequence[BaseMessage]) -> str | None:
    """Why the messages after a question cannot be cached, if they cannot."""
    if any(map(_uses_tools, turn)) or any(map(is_paused, turn)):
        return "tools were called"
    if not turn or not isinstance(reply := turn[-1], AIMessage):
        return "there is no reply"
    if endings(reply) - _FINISHED:
        return "the reply did not finish"
    return None if reply.text.strip() else "the reply has no text"


def _uses_tools(message: BaseMessage) -> bool:
    if not isinstance(message, AIMessage):
        return isinstance(message, ToolMessage)
    # The provider may have run a tool itself, such as a web search.
    kinds = {str(block.get("type")) for block in (*native_blocks(message), *message.content_blocks)}
    return bool(
        calls(message)
        or any(message.additional_kwargs.get(key) for key in (*_CALLS, "tool_outputs"))
        or message.response_metadata.get("grounding_metadata")
        or any("tool" in kind or kind.endswith("_call") for kind in kinds)
    )


def to_store(reply: BaseMessage) -> dict[str, Any]:
    metadata = reply.response_metadata
    return {
        "content": stable_content(reply),
        "name": reply.name,
        "additional_kwargs": stable_extras(reply),
        "response_metadata": {key: metadata[key] for key in _KEPT_METADATA if key in metadata},
    }


def to_serve(hit: Hit) -> AIMessage:
    reply = AIMessage(**hit.entry.fields["reply"], id=str(uuid4()))
    reply.response_metadata[OURS] = {"cached": hit.layer, "entry": hit.entry.id}
    return reply


def was_served(message: Any) -> bool:
    return isinstance(message, AIMessage) and "cached" in message.response_metadata.get(OURS, ())
