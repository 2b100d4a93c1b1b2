"""Messages of OpenAI's two APIs, of Anthropic's and of LangChain, all brought into one form.

Only the fields that a provider is sent are read, so a harness's own keys do no harm.
"""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from lg_context.messages.calls import CALL_BLOCKS
from lg_context.messages.content import blocks
from lg_context.messages.fields import is_pair, native, role
from lg_context.replay.recording import Item, Notes, Recording, kind_name
from lg_context.values import MAX_DEPTH, strings

CLASSES: dict[str, type[BaseMessage]] = {
    "system": SystemMessage,
    "human": HumanMessage,
    "ai": AIMessage,
    "tool": ToolMessage,
}


class UnreadableError(Exception):
    """Its text says why a message is left out."""


@dataclass
class Said:
    """A message in the making. A reply may be recorded in several pieces."""

    role: str
    where: str
    content: list[Any] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    model: str = ""

    def message(self) -> BaseMessage:
        is_text = all(block.get("type") == "text" for block in self.content)
        content = "\n".join(b["text"] for b in self.content) if is_text else self.content
        return CLASSES[self.role](content=content, id=self.where, **self.fields)


def recording_of(items: list[Item], settings: Mapping[str, Any], notes: Notes) -> Recording:
    chat = Chat(notes)
    if system := settings.get("system") or settings.get("instructions"):
        items = [("the system prompt", {"role": "system", "content": system}), *items]
    for where, item in items:
        try:
            chat.add(where, item)
        except UnreadableError as error:
            notes.add(f"Left out, as {error}", where)
        except (AttributeError, KeyError, TypeError, ValueError):
            notes.add("Left out, as its content or its tool calls are in no known form", where)
    # Several messages may stand on one line, and each needs an id of its own.
    seen = Counter[str]()
    for said in chat.said:
        seen[where := said.where] += 1
        said.where += f", part {seen[where]}" * (seen[where] > 1) + notes.source
    messages = [said.message() for said in chat.said]
    usual = model if isinstance(model := settings.get("model"), str) else ""
    models: dict[str | None, str] = {s.where: s.model or usual for s in chat.said if s.role == "ai"}
    return Recording(messages, schemas_of(settings.get("tools") or [], notes), models)


def schemas_of(tools: Any, notes: Notes) -> list[dict[str, Any]]:
    """The tools' schemas, in any provider's form. Of two with one name, the later holds."""
    named = {}
    for number, tool in enumerate(tools if isinstance(tools, list) else [tools], 1):
        match tool:
            case {"function": {"name": str(name)}}:
                named[name] = tool
            case {"name": str(name)} | {"type": str(name)} if "function" not in tool:
                named[name] = tool
            case _:
                notes.add("Left out, as it is no tool's schema", f"tool {number}")
    return list(named.values())


class Chat:
    def __init__(self, notes: Notes) -> None:
        self.notes = notes
        self.said: list[Said] = []
        self.waiting: list[str] = []
        """The ids of the calls that have no result yet."""
        self.reply: Said | None = None
        self.reply_id: Any = None
        self.is_open = False
        """Whether the last thing read was an item of a Responses reply, which more may follow."""

    def add(self, where: str, item: Any) -> None:
        item = _unwrapped(item)
        kind = "message" if "role" in item else str(item.get("type"))
        was_open, self.is_open, count = self.is_open, False, len(self.said)
        if kind.endswith("_call_output"):
            output = item.get("output")
            output = output.get("content", [output]) if isinstance(output, dict) else output
            self._result(where, item.get("call_id") or item.get("id"), output)
        elif kind == "reasoning" or kind.endswith("_call"):
            self._reply(where, {"role": "assistant", "content": [item]}, goes_on=was_open)
            self.is_open = True
        elif (speaker := _speaker(item)) == "ai":
            # Claude Code logs each block of a reply by itself, under the reply's id.
            is_same = item.get("id") is not None and item["id"] == self.reply_id
            self._reply(where, item, goes_on=was_open or is_same)
            self.is_open = item.get("type") == "message" and "stop_reason" not in item
        elif "content" not in item:
            raise UnreadableError('it has no "content"')
        elif speaker == "tool":
            id_ = item.get("tool_call_id") or (item.get("tool_call_ids") or [None])[0]
            self._result(where, id_, item["content"], failed=item.get("status") == "error")
        else:
            self._request(where, speaker, item)
        if self.said[count:] and "content" in item and isinstance(item.get("name"), str):
            self.said[-1].fields["name"] = item["name"]

    def _request(self, where: str, speaker: str, item: Mapping[str, Any]) -> None:
        given = _listed(item["content"])
        results = [block for block in given if block.get("type") == "tool_result"]
        rest = self._content(where, [block for block in given if block not in results])
        for result in results:
            id_, failed = result.get("tool_use_id"), bool(result.get("is_error"))
            self._result(where, id_, result.get("content"), failed=failed)
        if rest or not results:
            self.said.append(Said(speaker, where, rest))
            self.reply_id = self.reply_id if results else None

    def _result(self, where: str, id_: Any, content: Any, *, failed: bool = False) -> None:
        # A result in the old form of function calls names no call, and answers the oldest open one.
        id_ = str(id_) if id_ else next(iter(self.waiting), None)
        if id_ is None or id_ not in self.waiting:
            self.notes.add("Left out, as it is the result of no open call", where)
            return
        fields = {"tool_call_id": id_, "status": "error" if failed else "success"}
        self.said.append(Said("tool", where, self._content(where, _listed(content)), fields))
        self.waiting.remove(id_)

    def _reply(self, where: str, item: Mapping[str, Any], *, goes_on: bool) -> None:
        given = _listed(item.get("content"))
        made = [*(item.get("tool_calls") or ()), *(item.get("invalid_tool_calls") or ())]
        made += [item["function_call"]] if item.get("function_call") else []
        in_content = [block for block in given if _is_call(block)]
        calls = [_call(call, f"{where} {n}") for n, call in enumerate(made or in_content)]
        spoken = item.get("refusal") or (item.get("audio") or {}).get("transcript")
        thought = item.get("reasoning_content") or item.get("reasoning")
        if item.get("audio"):
            self.notes.add("Its audio is not counted, only any transcript", where)
        elif not (calls or spoken or thought or "content" in item):
            raise UnreadableError('it has no "content"')
        given = [block for block in given if not _is_call(block)] + _listed(spoken)
        given[:0] = [{"type": "reasoning", "reasoning": thought}] * isinstance(thought, str)
        content = self._content(where, given)
        if not (goes_on and self.reply):
            self.said.append(Said("ai", where, fields={"tool_calls": []}))
            self.reply = self.said[-1]
        self.reply.content += content
        self.reply.fields["tool_calls"] += calls
        self.waiting += (call["id"] for call in calls)
        self.reply_id = item.get("id") if item.get("type") == "message" else None
        about = item.get("response_metadata") or {}
        model = item.get("model") or about.get("model_name") or about.get("model")
        self.reply.model = model if isinstance(model, str) else self.reply.model

    def _content(self, where: str, given: list[Mapping[str, Any]]) -> list[Any]:
        content: list[Any] = list(map(_standard, given))
        for block in content:
            if block["type"] != "text" and any(
                each["type"] == "non_standard" for each in blocks(HumanMessage([block]))
            ):
                kind = kind_name(block["type"])
                self.notes.add(f"A block of type {kind} is counted as its JSON", where)
        return content


def _unwrapped(item: Any) -> Mapping[str, Any]:
    """A message's own fields, out of the wrappers in which LangChain saves them."""
    try:
        strings(item)
    except ValueError:
        raise UnreadableError(f"it nests over {MAX_DEPTH} deep") from None
    match item:
        case {"lc": _, "id": [*_, str(name)], "kwargs": dict(fields)}:
            return {"type": name.removesuffix("Chunk").removesuffix("Message"), **fields}
        case {"type": kind, "data": dict(fields)}:
            return {**fields, "type": kind}
        case dict():
            return item
    if is_pair(item):
        return {"role": item[0], "content": item[1]}
    raise UnreadableError('it is no object with a "role" or a "type"')


def _speaker(item: Mapping[str, Any]) -> str:
    given = str(item.get("role", item.get("type"))).strip()
    speaker = role({"role": given.lower().removesuffix("messagechunk")})
    if speaker != "function" and speaker not in CLASSES:
        raise UnreadableError(
            "its role is none of system, user, assistant and tool"
            if "role" in item
            else f"an item of type {kind_name(item.get('type'))} is no message"
        )
    return "tool" if speaker == "function" else speaker


def _listed(content: Any) -> list[Mapping[str, Any]]:
    """Content as blocks. A tool's result may have been saved as the data that it returned."""
    if content in (None, ""):
        return []
    if isinstance(content, list) and all(
        isinstance(block, str) or (isinstance(block, dict) and "type" in block) for block in content
    ):
        return list(map(native, content))
    return [
        native(content if isinstance(content, str) else json.dumps(content, ensure_ascii=False))
    ]


def _is_call(block: Mapping[str, Any]) -> bool:
    """The provider answers its own tools' calls itself, and those have no `call_id`."""
    kind = str(block.get("type"))
    return kind in CALL_BLOCKS or (kind.endswith("_call") and bool(block.get("call_id")))


def _call(call: Mapping[str, Any], spare_id: str) -> dict[str, Any]:
    own = call.get("function") or call.get("custom") or call
    keys = ("args", "arguments", "input", "action", "operation")
    arguments: Any = next((own[key] for key in keys if own.get(key)), {})
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments, strict=False)
            strings(arguments)
    return {
        "id": str(call.get("call_id") or call.get("id") or spare_id),
        "name": str(own.get("name") or own["type"].removesuffix("_call")),
        # Free text and broken JSON are billed too.
        "args": arguments if isinstance(arguments, dict) else {"input": arguments},
    }


def _standard(block: Mapping[str, Any]) -> dict[str, Any]:
    """The block in LangChain's standard form, where LangChain would not see to that itself."""
    match block:
        case {"type": "text" | "input_text" | "output_text", "text": str(text)} | {
            "type": "refusal",
            "refusal": str(text),
        }:
            return {"type": "text", "text": text}
        case {"type": "text"}:
            raise UnreadableError("one of its text blocks has no text")
        case {"type": "thinking", "thinking": text} | {"type": "reasoning", "reasoning": text}:
            return {"type": "reasoning", "reasoning": str(text)}
        case {"type": "reasoning", "encrypted_content": str(sealed)}:
            return {"type": "redacted_thinking", "data": sealed}
        case {"type": "reasoning"}:
            parts = (*(block.get("summary") or ()), *(block.get("content") or ()))
            return {"type": "reasoning", "reasoning": "\n".join(part["text"] for part in parts)}
        case {"type": "input_image"}:
            url = block.get("image_url") or ""
            return {"type": "image", "url": url, "detail": block.get("detail")}
        case {"type": "input_file"}:
            return {"type": "file", "url": block.get("file_data") or block.get("file_url") or ""}
    return {**block, "type": str(block.get("type"))}
