"""Tool calls and their results in any provider's form, and which result answers which call."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from lg_context.messages.fields import Block, field, fields_of, mark, native, native_blocks, role


def is_call(value: Any) -> bool:
    """Whether a value looks like a LangChain tool call. It needs no id, as approvals omit it."""
    return isinstance(value, dict) and "args" in value and isinstance(value.get("name"), str)


def calls(message: Any) -> list[Mapping[str, Any]]:
    """The message's tool calls that need a result, malformed ones too, as clients send those."""
    fields = fields_of(message)
    listed: list[Mapping[str, Any]] = []
    for some in (fields.get("tool_calls"), fields.get("invalid_tool_calls")):
        if some and isinstance(some, list):
            listed += (call for call in some if isinstance(call, dict))
    if not isinstance(fields.get("content"), list) or role(message) != "ai":
        return listed
    # `tool_calls` omits OpenAI's computer tool, and call blocks in a message built by hand.
    blocks = [*native_blocks(message), *map(native, mark(message, "tool_outputs") or ())]
    settled = {call.get("id") for call in listed}
    settled.update(b.get("call_id") for b in blocks if str(b.get("type")).endswith("_output"))
    return listed + [c for c in filter(None, map(_as_call, blocks)) if c["id"] not in settled]


def _as_call(block: Block) -> dict[str, Any] | None:
    kind = str(block.get("type"))
    id_ = block.get("id") if kind == "tool_use" else kind.endswith("_call") and block.get("call_id")
    if not isinstance(id_, str):
        return None
    name = block.get("name") or kind.removesuffix("_call")
    return {"name": name, "id": id_, "args": block.get("input") or block.get("arguments") or {}}


def call_ids(message: Any) -> set[str]:
    return {id_ for call in calls(message) if isinstance(id_ := call.get("id"), str)}


def result_id(block: Any) -> str | None:
    """The id of the call that a content block answers, if it is a result in Anthropic's form."""
    block = native(block)
    return block.get("tool_use_id") if block.get("type") == "tool_result" else None


def answered_ids(message: Any) -> list[str]:
    own = field(message, "tool_call_id")
    ids = [own] if own else [own, *map(result_id, native_blocks(message))]
    return [id_ for id_ in ids if isinstance(id_, str)]


class Pair(NamedTuple):
    """The positions of the messages with a tool call and with its result, and the call's id."""

    call: int
    result: int
    id: str


def pairs(messages: Mapping[int, Any]) -> Iterator[Pair]:
    """Pair each tool result with its call. `messages` maps positions to messages, in order.

    Some providers reuse ids, so a result answers the last earlier call with its id. If there is no
    earlier one, it answers the first later one.
    """
    made = {place: call_ids(message) for place, message in messages.items()}
    caller = {id_: place for place in reversed(made) for id_ in made[place]}
    for place, message in messages.items():
        caller.update(dict.fromkeys(made[place], place))
        yield from (Pair(caller[id_], place, id_) for id_ in answered_ids(message) if id_ in caller)
