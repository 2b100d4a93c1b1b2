"""The session logs of Claude Code and Codex, which hold an API's messages among other records.

Both log their own compactions. Those are left out, since a replay starts from the whole history.
"""

from collections.abc import Hashable
from typing import Any

from lg_context.messages.calls import answered_ids
from lg_context.replay.recording import Item, Notes, kind_name

Conversation = tuple[list[Item], dict[str, Any]]
"""The messages, and a request's other fields, such as "model", "system" and "tools"."""

ABANDONED = "Left out, as the user went back to before it"


def conversations(items: list[Item], notes: Notes) -> list[Conversation]:
    """None are found in a file that is no such log."""
    records = [value for _, value in items if isinstance(value, dict)]
    if any(record.get("type") == "response_item" for record in records):
        return _codex(items, notes)
    return _claude_code(items, notes) if any(map(_is_claudes, records)) else []


def _left_out(record: Any, where: str, notes: Notes) -> None:
    kind = record.get("type") if isinstance(record, dict) else None
    notes.add(f"Left out, as a record of type {kind_name(kind)} is not read", where)


def _is_claudes(record: Any) -> bool:
    is_said = isinstance(record, dict) and record.get("type") in ("user", "assistant")
    return is_said and isinstance(record.get("message"), dict)


def _attached(record: Any) -> Any:
    """What the user typed while Claude was working, or the text of a file that they mentioned."""
    match record:
        case {"attachment": {"type": "queued_command", "prompt": content}} | {
            "attachment": {"type": "file", "content": {"file": {"content": content}}}
        }:
            return content
    return None


def _claude_code(items: list[Item], notes: Notes) -> list[Conversation]:
    """Each record names its parent. A subagent's records form a conversation of their own."""
    chats: dict[Hashable, list[Item]] = {}
    chat_of: dict[str, Hashable] = {}
    asked_after: dict[str, tuple[int, Item]] = {}
    for where, record in items:
        fields = record if isinstance(record, dict) else {}
        own, parent = (str(fields.get(key) or "") for key in ("uuid", "parentUuid"))
        if own in chat_of:
            notes.add("Left out, as it repeats an earlier record", where)
            continue
        agent = fields.get("isSidechain") and (fields.get("agentId") or own)
        name = chat_of.get(parent or str(fields.get("logicalParentUuid"))) or str(
            agent or fields.get("parent_tool_use_id") or fields.get("sessionId")
        )
        chat_of |= {own: name} if own else {}
        if attached := _attached(record):
            chats.setdefault(name, []).append((where, {"role": "user", "content": attached}))
        elif not _is_claudes(record):
            _left_out(record, where, notes)
        elif record.get("isCompactSummary") or record["message"].get("model") == "<synthetic>":
            notes.add("Left out, as it is Claude Code's own summary or notice", where)
        else:
            chat, item = chats.setdefault(name, []), (where, record["message"])
            if parent and record["type"] == "user" and not answered_ids(record["message"]):
                # Parallel calls branch too, so only a second request after one parent is a rewind.
                at, earlier = asked_after.get(parent, (len(chat), item))
                _abandon(chat, at if chat[at : at + 1] == [earlier] else len(chat), notes)
                asked_after[parent] = len(chat), item
            chat.append(item)
    return [(chat, {}) for chat in chats.values()]


def _codex(items: list[Item], notes: Notes) -> list[Conversation]:
    found: list[Conversation] = [([], {})]
    for where, record in items:
        chat, settings = found[-1]
        match record:
            case {"type": "response_item", "payload": item}:
                chat.append((where, item))
            case {"type": "session_meta", "payload": dict(meta)}:
                given = meta.get("base_instructions")
                text = given.get("text") if isinstance(given, dict) else given
                found.append(([], {"instructions": text}))
            case {"type": "turn_context", "payload": {"model": model}}:
                settings["model"] = model
            case {"payload": {"type": "thread_rolled_back", "num_turns": int(turns)}} if turns > 0:
                asked = [at for at, (_, item) in enumerate(chat) if _is_users(item)]
                _abandon(chat, asked[-turns:][0] if asked else 0, notes)
            case _:
                _left_out(record, where, notes)
    return [conversation for conversation in found if conversation[0]]


def _is_users(item: Any) -> bool:
    return isinstance(item, dict) and item.get("role") == "user"


def _abandon(chat: list[Item], start: int, notes: Notes) -> None:
    for where, _ in chat[start:]:
        notes.add(ABANDONED, where)
    del chat[start:]
