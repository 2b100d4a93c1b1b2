"""Steps: runs of messages that stay in the prompt, or leave it, together."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from lg_context.messages.calls import answered_ids, calls, distinct_ids, pairs, with_call_ids
from lg_context.messages.fields import is_plain, mark, native_blocks, role
from lg_context.messages.kinds import is_filler, is_paused
from lg_context.provenance import OURS

Kind = Literal["system", "history", "words", "summary", "recall", "tools", "filler"]
CONTINUE = "[Continue.]"
NO_RESULT = "[This call has no result: it did not finish, or its result was removed.]"
MALFORMED = "[This call was not run, as its arguments could not be read. Make it again.]"
REASON = 300  # A parser's error opens with the arguments, so only its end is shown.


@dataclass(slots=True, eq=False)
class Step:
    shown: list[BaseMessage]
    """The messages as the model sees them."""
    start: int = -1
    end: int = -1
    """The step is made from `messages[start:end]`. Both are -1 for a message that we add."""
    kind: Kind = "history"
    is_plain: bool = False
    """Whether it is one message of plain text, which needs no pairing and no edit."""
    tokens: int = 0
    """Its size. A `Window` sets this as it makes its steps, and nothing changes it later."""


def total(steps: Iterable[Step]) -> int:
    return sum(step.tokens for step in steps)


def added(kind: Kind, message: type[BaseMessage], text: str) -> Step:
    """A step that is in the prompt and not in the state."""
    return Step(
        [message(content=text, id=None, additional_kwargs={OURS: kind})], -1, -1, kind, True
    )


def split(messages: Sequence[BaseMessage], start: int, end: int) -> list[Step]:
    """Split `messages[start:end]` at every legal cut.

    Each call is followed at once by its result, or by a filler. A result with no call is left
    out, and so are stored fillers, which `joined` puts back where they are still needed.
    """
    steps: list[Step] = []
    others: dict[int, BaseMessage] = {}
    for at, message in enumerate(messages[start:end], start):
        if is_plain(message):
            steps.append(Step([message], at, at + 1, "history", True))
        elif not is_filler(message):
            others[at] = message
            if not (answered_ids(message) or _is_empty(message)):
                steps.append(Step([message], at, at + 1))
    if not others:
        return steps
    results: dict[int, dict[str, list[int]]] = {}
    for pair in pairs(others):
        if pair.call < pair.result:
            results.setdefault(pair.call, {}).setdefault(pair.id, []).append(pair.result)
    return _merged(
        step if step.is_plain else _with_results(step, results.get(step.start, {}), messages)
        for step in steps
    )


def _is_empty(message: BaseMessage) -> bool:
    """Whether this is a reply with nothing in it, which several providers refuse."""
    if message.type != "ai" or calls(message) or any(message.additional_kwargs.values()):
        return False
    is_text = all(block.get("type") == "text" for block in native_blocks(message))
    return is_text and not message.text.strip()


def _with_results(
    step: Step, results: dict[str, list[int]], messages: Sequence[BaseMessage]
) -> Step:
    """The step with one result for each call. `results` maps a call's id to their positions."""
    if not (made := calls(reply := step.shown[0])):
        return step
    ids = [call.get("id") or "" for call in made]
    # Providers refuse a second result. The later one holds, as the first was only a placeholder.
    waiting = {id_: results.get(id_, [])[-ids.count(id_) :] for id_ in ids}
    answers: dict[int, BaseMessage] = {}
    missing = []
    for call, id_, name in zip(made, ids, names := distinct_ids(reply, ids), strict=True):
        if not waiting[id_]:
            missing.append(_no_result(call, name))
        elif (result := messages[at := waiting[id_].pop(0)]).type == "tool" and name != id_:
            answers[at] = result.model_copy(update={"tool_call_id": name})
        else:
            answers[at] = result
    reply = reply if names == ids else with_call_ids(reply, names)
    shown = [reply, *(answers[at] for at in sorted(answers)), *missing]
    return Step(shown, step.start, max([step.start, *answers]) + 1)


def _no_result(call: Mapping[str, Any], id_: str) -> ToolMessage:
    is_malformed = not isinstance(call.get("args"), dict) and "error" in call
    return ToolMessage(
        f"{MALFORMED} {str(call['error'] or '')[-REASON:]}" if is_malformed else NO_RESULT,
        tool_call_id=id_,
        name=call.get("name"),
        status="error",
        additional_kwargs={OURS: "filler"},
    )


def _merged(steps: Iterable[Step]) -> list[Step]:
    """Join to the step before it what cannot be cut from that step.

    That is whatever was said between a call and its result, and `Forget`'s notice about a request.
    """
    merged: list[Step] = []
    for step in steps:
        is_notice = not step.is_plain and mark(step.shown[0], OURS) == "notice"
        if merged and (is_notice or step.start < merged[-1].end):
            last = merged.pop()
            step = Step([*last.shown, *step.shown], last.start, max(last.end, step.end))
        merged.append(step)
    return merged


def joined(steps: list[Step]) -> list[Step]:
    """The steps, with a filler wherever some provider would refuse two as neighbours.

    The user speaks first, and never straight after a tool. The model does not speak last, unless
    its turn is paused. Where we cut or inserted something, and before a call, the sides alternate.
    """
    out: list[Step] = []
    last, end = "", -1
    for step in steps:
        first = step.shown[0].type if step.is_plain else role(step.shown[0])
        is_gap = step.start != end or end < 0
        after_reply = last == "ai" and first in ("ai", "system") and (is_gap or len(step.shown) > 1)
        if (after_reply and not is_paused(out[-1].shown[-1])) or (first == "ai" and not last):
            out.append(added("filler", HumanMessage, CONTINUE))
        elif first == "human" and (last == "tool" or (is_gap and last in ("human", "system"))):
            out.append(added("filler", AIMessage, "Noted."))
        out.append(step)
        if last or first != "system":
            last = first if len(step.shown) == 1 else role(step.shown[-1])
            last = "tool" if len(step.shown) > 1 and answered_ids(step.shown[-1]) else last
        end = step.end
    # There may be no message at all, if the only question was erased.
    if not last or (last == "ai" and not is_paused(out[-1].shown[-1])):
        out.append(added("filler", HumanMessage, CONTINUE))
    return out
