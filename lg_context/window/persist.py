"""`persist=True`: there is no stored plan, so one is read from the messages and written back."""

from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from lg_context.messages.kinds import is_filler, replaced_ids
from lg_context.provenance import OURS, PLAN, REPLACES, derive
from lg_context.window.plan import Plan
from lg_context.window.prompt import LEDGER_HEADING, SUMMARY_HEADING
from lg_context.window.steps import MALFORMED
from lg_context.window.window import Window


def _summary_at(messages: Sequence[BaseMessage]) -> int | None:
    kinds = (message.additional_kwargs.get(OURS) for message in messages)
    return next((index for index, kind in enumerate(kinds) if kind == "summary"), None)


def plan_of(messages: Sequence[BaseMessage]) -> Plan:
    """The plan that renders these messages as they are."""
    stamps = (m.response_metadata.get(PLAN, {}).get("seen") for m in reversed(messages))
    plan: Plan = {"seen": seen} if (seen := next(filter(None, stamps), None)) else {}
    if (at := _summary_at(messages)) is None:
        return plan
    summary, heading, ledger = messages[at].text.rpartition(LEDGER_HEADING)
    if not heading:
        summary, ledger = ledger, ""
    summary = summary.removeprefix(SUMMARY_HEADING).strip()
    return {
        **plan,
        "cut": messages[at].id,
        "kept": [str(message.id) for message in messages[:at]],
        "summary": derive(summary, ()) if summary else None,
        "ledger": derive(ledger, ()) if ledger else None,
    }


def rewrite(window: Window, edited: bool) -> list[Any]:
    """The update that turns the window's messages into its prompt."""
    messages, prompt = window.messages, window.without_closing_filler()
    edited = edited or any(m.id and m is not window.lookup(m.id) for m in prompt)
    if not edited and list(map(_name, prompt)) == list(map(_name, messages)):
        return []
    prompt = [_finished(window, message, prompt) for message in prompt]
    replies = [at for at, m in enumerate(prompt) if m.type == "ai" and not is_filler(m)]
    # The checksums of thinking are kept on the latest reply alone. If that reply is removed, those
    # on an older one would describe the wrong prompt.
    for at in replies:
        seen = window.plan.get("seen") if at == replies[-1] else None
        if seen != prompt[at].response_metadata.get(PLAN, {}).get("seen"):
            prompt[at] = _stamped(prompt[at], seen=seen)
    ids = [message.id for message in prompt]
    staying = set(ids)
    if ids == [message.id for message in messages if message.id in staying]:
        removals = [RemoveMessage(id=str(m.id)) for m in messages if m.id not in staying]
        return [*removals, *(m for m in prompt if m is not window.lookup(str(m.id)))]
    # LangGraph streams the message objects that a node returns as replies, but not dicts.
    fresh = [_as_dict(m) if OURS in m.additional_kwargs else m for m in prompt]
    return [RemoveMessage(id=REMOVE_ALL_MESSAGES), *fresh]


def _name(message: BaseMessage) -> Any:
    return message.additional_kwargs.get(OURS) or message.id


def _stamped(message: BaseMessage, **figures: Any) -> BaseMessage:
    metadata = message.response_metadata
    stamp = {**metadata.get(PLAN, {}), **figures}
    return message.model_copy(update={"response_metadata": {**metadata, PLAN: stamp}})


def _finished(window: Window, message: BaseMessage, prompt: list[BaseMessage]) -> BaseMessage:
    if counted := window.plan.get("counted", {}).get(str(message.id)):
        known = message.response_metadata.get(PLAN, {}).get("input_tokens")
        return _stamped(message, input_tokens=known or counted)
    if message.additional_kwargs.get(OURS) == "summary":
        at = _summary_at(window.messages)
        old = None if at is None else window.messages[at]
        if old is not None and old.text == message.text:
            return old
        records = filter(None, [window.summary, window.ledger])
        staying = {other.id for other in prompt}
        read = (id_ for record in records for id_ in record["sources"] if id_ not in staying)
        earlier = [*replaced_ids(old), old.id] if old else []
        message.additional_kwargs[REPLACES] = list(dict.fromkeys([*earlier, *read]))
    if is_filler(message) and message.text.startswith(MALFORMED):
        message.content = MALFORMED  # The parser's error quotes the call, which may be erased.
    message.id = message.id or str(uuid4())
    return message


def _as_dict(message: BaseMessage) -> dict[str, Any]:
    fields = message.model_dump(include={"content", "id", "tool_call_id", "name", "status"})
    return {"role": message.type, **fields, **message.additional_kwargs}
