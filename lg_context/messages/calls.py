"""Tool calls and their results in any provider's form, and which result answers which call."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from lg_context.messages.fields import Block, field, fields_of, mark, native, native_blocks, role

CALL_BLOCKS = ("function_call", "custom_tool_call", "tool_use", "tool_call", "invalid_tool_call")
"""The kinds of content block in which providers repeat a call."""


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


def made_by_code(reply: BaseMessage) -> set[str]:
    """The ids of the calls that Claude's running code made. Their results never reach the model."""
    if isinstance(reply.content, str) or reply.type != "ai":
        return set()
    callers = (
        (b, b.get("caller") or b.get("extras", {}).get("caller")) for b in native_blocks(reply)
    )
    return {
        block["id"]
        for block, caller in callers
        if block.get("type") in CALL_BLOCKS and caller and caller.get("type") != "direct"
    }


def read_by_model(step: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """A reply and its results, without those that go to code."""
    to_code = made_by_code(step[0])
    return [m for m in step if field(m, "tool_call_id") not in to_code] if to_code else step


def call_ids(message: Any) -> set[str]:
    """A call with no id counts as having an empty one, which is what its result has."""
    return {id_ for call in calls(message) if isinstance(id_ := call.get("id") or "", str)}


def distinct_ids(reply: BaseMessage, ids: list[str]) -> list[str]:
    """The ids of a reply's calls, with a lasting new one for each that is empty or repeated."""
    if all(ids) and len(set(ids)) == len(ids):
        return ids
    # Mistral takes only nine letters and digits.
    new = (f"c{zlib.crc32(f'{reply.id} {at}'.encode()):08x}" for at in range(len(ids)))
    pairs = enumerate(zip(ids, new, strict=True))
    return [id_ if id_ and id_ not in ids[:at] else other for at, (id_, other) in pairs]


def with_call_ids(reply: BaseMessage, ids: list[str]) -> BaseMessage:
    """The reply with these ids for its calls. Clients rebuild the other copies, so those go."""
    fields, names = reply.__dict__, iter(ids)
    update: dict[str, Any] = {
        kind: [{**call, "id": next(names)} for call in fields.get(kind, ())]
        for kind in ("tool_calls", "invalid_tool_calls")
    }
    # A call that stood only in the content would otherwise be lost with its block.
    unlisted = calls(reply)[len(update["tool_calls"]) + len(update["invalid_tool_calls"]) :]
    update["tool_calls"] += [{**call, "id": next(names), "type": "tool_call"} for call in unlisted]
    update["additional_kwargs"] = {
        key: value for key, value in reply.additional_kwargs.items() if key != "tool_calls"
    }
    if isinstance(reply.content, list):
        update["content"] = [b for b in reply.content if native(b).get("type") not in CALL_BLOCKS]
    return reply.model_copy(update=update)


def with_result_ids(result: BaseMessage, new: Mapping[str, str]) -> BaseMessage:
    """The message with other ids for the calls that it answers, in either form of a result."""
    if (own := field(result, "tool_call_id")) is not None:
        return result.model_copy(update={"tool_call_id": new.get(own, own)})
    content = [
        {**native(block), "tool_use_id": new[id_]}
        if (id_ := result_id(block) or "") in new
        else block
        for block in result.content
    ]
    return result.model_copy(update={"content": content})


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
