"""Steps: runs of messages that stay in the prompt, or leave it, together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from lg_context.provenance import OURS, STAND_IN
from lg_context.window.text import calls, role

Kind = Literal["system", "history", "summary", "recall", "filler"]

CONTINUE = "[Continue.]"
NO_RESULT = "[This call has no result: it did not finish, or its result was removed.]"


@dataclass(slots=True, eq=False)
class Step:
    shown: list[BaseMessage]
    """As the model sees them."""
    start: int = -1
    end: int = -1
    """The step is made from `messages[start:end]`."""
    kind: Kind = "history"
    tokens: int = 0
    talk: bool = False
    """Whether it is one message of plain text, which most of the work can pass over."""


def written(kind: Kind, message: BaseMessage) -> Step:
    message.additional_kwargs[OURS] = kind
    return Step([message], kind=kind)


def answers(message: BaseMessage) -> Sequence[str]:
    """Ids of the calls that the message answers, as a `ToolMessage` or in Anthropic's form."""
    if call_id := message.__dict__.get("tool_call_id"):
        return (call_id,)
    if isinstance(message.content, str):
        return ()
    blocks = (block for block in message.content if isinstance(block, dict))
    return [block["tool_use_id"] for block in blocks if block.get("type") == "tool_result"]


def is_filler(message: BaseMessage) -> bool:
    """Whether it only holds a place: for the providers' rules, or for an erased message."""
    if not message.content and str(message.id).startswith(STAND_IN):
        return message.type != "tool"
    return message.additional_kwargs.get(OURS) == "filler"


def is_request(message: BaseMessage) -> bool:
    ours = OURS in message.additional_kwargs or is_filler(message)
    return role(message) == "human" and not ours and not answers(message)


def split(messages: Sequence[BaseMessage], start: int, end: int) -> list[Step]:
    """Split `messages[start:end]` at every legal cut.

    Each call is followed at once by its result, or by a stand-in. A result with no call is left
    out, and so are stored fillers, which `joined` puts back where they are still needed.
    """
    steps: list[Step] = []
    callers: list[Step] = []
    waiting: dict[str, Step] = {}
    for index, message in enumerate(messages[start:end], start):
        if _is_talk(message):
            steps.append(Step([message], index, index + 1, "history", 0, True))
        elif is_filler(message):
            continue
        elif steps and message.additional_kwargs.get(OURS) == "notice":
            # It is about the request before it, and so stays in the prompt as long as that does.
            steps[-1] = Step([*steps[-1].shown, message], steps[-1].start, index + 1)
        elif answered := answers(message):
            for caller in {waiting.pop(call_id) for call_id in answered if call_id in waiting}:
                caller.shown.append(message)
                caller.end = index + 1
        else:
            steps.append(step := Step([message], index, index + 1))
            if made := calls(message):
                callers.append(step)
                waiting.update((call["id"], step) for call in made)
    for caller in callers:
        caller.shown += _missing_results(caller.shown[0], caller.shown[1:])
    return _merged(steps) if callers else steps


def _merged(steps: list[Step]) -> list[Step]:
    """What was said between a call and its result cannot be cut from them."""
    merged: list[Step] = []
    for step in steps:
        if merged and step.start < merged[-1].end:
            merged[-1].shown += step.shown
            merged[-1].end = max(merged[-1].end, step.end)
        else:
            merged.append(step)
    return merged


def _is_talk(message: BaseMessage) -> bool:
    fields = message.__dict__
    return (
        fields["type"] in ("human", "ai")
        and isinstance(fields["content"], str)
        and fields["content"] != ""
        and not (fields.get("tool_calls") or fields.get("invalid_tool_calls"))
        and not (fields["additional_kwargs"] and any(fields["additional_kwargs"].values()))
    )


def _missing_results(caller: BaseMessage, results: list[BaseMessage]) -> list[BaseMessage]:
    made = calls(caller)
    if len(results) == len(made):
        return []
    answered = {call_id for result in results for call_id in answers(result)}
    return [
        ToolMessage(
            NO_RESULT,
            tool_call_id=call["id"],
            name=call["name"],
            status="error",
            additional_kwargs={OURS: "filler"},
        )
        for call in made
        if call["id"] not in answered
    ]


def joined(steps: list[Step]) -> list[Step]:
    """The steps, with a filler wherever some provider would refuse two as neighbours.

    The user speaks first, and never straight after a tool. The model does not speak last. Where
    we cut or inserted something, and before a call, the two sides alternate.
    """
    out: list[Step] = []
    last, end = "", -1
    for step in steps:
        first = step.shown[0].type if step.talk else role(step.shown[0])
        seam = step.start != end or end < 0
        after_reply = last == "ai" and first in ("ai", "system") and (seam or len(step.shown) > 1)
        if after_reply or (first == "ai" and not last):
            out.append(written("filler", HumanMessage(CONTINUE)))
        elif first == "human" and (last == "tool" or (seam and last in ("human", "system"))):
            out.append(written("filler", AIMessage("Noted.")))
        out.append(step)
        if last or first != "system":
            last = first if len(step.shown) == 1 else role(step.shown[-1])
        end = step.end
    if last in ("ai", ""):  # With no message at all, as when the only question was erased.
        out.append(written("filler", HumanMessage(CONTINUE)))
    return out
