"""Claude's server tools, whose call and result can be in different replies."""

from collections.abc import Collection, Iterable
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.messages.fields import has_block, native
from lg_context.messages.kinds import is_request
from lg_context.messages.reasoning import HOSTED_CALLS
from lg_context.values import map_parts, walk
from lg_context.window.steps import Step

LEFT_OUT = "[A part of this reply is left out.]"
_IDS = ("srvtoolu_", "mcptoolu_")


def without_halves(steps: list[Step]) -> list[Step]:
    """The steps without a result whose call is gone, or a call that will get no result now."""
    replies = [step for step in steps if not step.is_plain and step.shown[0].type == "ai"]
    found = [(step, p) for step in replies for p in map(_part, _blocks(step.shown[0])) if p]
    if not found:
        return steps
    parts = {part for _, part in found}
    asked = max((step.start for step in steps if is_request(step.shown[0])), default=-1)
    # Until the user speaks again, a call may still be running.
    halves = {
        part
        for step, part in found
        if (part[0], not part[1]) not in parts and (part[1] or step.start < asked)
    }
    broken = {step for step, part in found if part in halves}
    return [_without(step, halves) if step in broken else step for step in steps]


def ran_server_tools(reply: BaseMessage) -> bool:
    """If so, its usage adds up several readings of the prompt, and says nothing about its size."""
    used = (reply.response_metadata.get("usage") or {}).get("server_tool_use") or {}
    return any(used.values()) or has_block(reply, "server_tool_use", *HOSTED_CALLS)


def referred_tools(messages: Iterable[BaseMessage]) -> set[str]:
    """The tools that a search has loaded in these messages. Claude needs each in the request."""
    blocks = (block for message in messages for block in _blocks(message))
    unusual = (block for block in blocks if native(block).get("type") != "text")
    return set(filter(None, (_referred(part) for block in unusual for part in walk(block))))


def without_references(value: Any, tools: Collection[str]) -> Any:
    if isinstance(value, list) and any(_referred(part) in tools for part in value):
        value = [part for part in value if _referred(part) not in tools]
    return map_parts(value, lambda part: without_references(part, tools))


def _referred(part: Any) -> str | None:
    is_reference = isinstance(part, dict) and part.get("type") == "tool_reference"
    return part.get("tool_name") if is_reference else None


def _blocks(reply: BaseMessage) -> list[Any]:
    return [] if isinstance(reply.content, str) else reply.content


def _part(block: Any) -> tuple[str, bool] | None:
    """The id of the server's call that this block makes or answers, and whether it answers."""
    own = native(block)
    answered = own.get("tool_use_id") or own.get("tool_call_id")
    id_ = answered or own.get("id")
    return (id_, bool(answered)) if isinstance(id_, str) and id_.startswith(_IDS) else None


def _without(step: Step, halves: set[tuple[str, bool]]) -> Step:
    reply, *rest = step.shown
    content = [block for block in _blocks(reply) if _part(block) not in halves]
    reply = reply.model_copy(update={"content": content or [{"type": "text", "text": LEFT_OUT}]})
    return Step([reply, *rest], step.start, step.end)
