"""What particular providers need of a request, beyond the rules that every prompt obeys."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import accumulate
from typing import Any, Literal

from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import BaseMessage

from lg_context.models import setting
from lg_context.window import edits, media
from lg_context.window.steps import is_request
from lg_context.window.text import calls, role
from lg_context.window.view import Window

# For clients and compatible servers that do not raise LangChain's own error.
_TOO_LONG = re.compile(
    r"context[ _](?:length|window|size|limit)|(?:prompt|input) (?:is )?too long|request_too_large"
    r"|(?:input|prompt) token count.{0,40}exceeds|maximum (?:prompt|model|allowed input) length"
    r"|reduce the length of the messages|range of input length|exceeded model token limit",
    re.I,
)
_STALE_THINKING = re.compile(r"bound to a different conversation|signature.{0,10}thinking", re.I)
_BAD_BREAKPOINT = re.compile(r"cache_control|cache ?point|cache_breakpoint|prompt caching", re.I)

_SERVER_HISTORY = (
    "use_previous_response_id",
    "previous_response_id",
    "conversation",
    "previous_interaction_id",
)

Mark = Literal["cache_control", "cachePoint", "prompt_cache_breakpoint"]
MOST_BREAKPOINTS = 4
_BEDROCK_CACHES = re.compile(r"claude-(?:3-7|3-5-haiku|[a-z]+-[4-9])|amazon\.nova")
_OPENAI_TAKES_MARKS = re.compile(r"gpt-(?:5\.(?:[6-9]|\d\d)|[6-9])")


def is_too_long(error: Exception) -> bool:
    return isinstance(error, ContextOverflowError) or bool(_TOO_LONG.search(str(error)))


def is_stale_thinking(error: Exception) -> bool:
    return bool(_STALE_THINKING.search(str(error)))


def is_bad_breakpoint(error: Exception) -> bool:
    return bool(_BAD_BREAKPOINT.search(str(error)))


def _models(model: Any) -> Iterator[Any]:
    """The model, and any that it falls back on."""
    yield model
    while fields := getattr(model, "__dict__", None):
        for fallback in fields.get("fallbacks", ()):
            yield from _models(fallback)
        model = fields.get("bound") or fields.get("runnable")


def _parameter(model: Any, name: str) -> Any:
    """A request's parameter, in any of the places where clients take one."""
    extras = (setting(model, place) for place in ("model_kwargs", "extra_body"))
    given = (extra.get(name) for extra in extras if isinstance(extra, Mapping))
    return setting(model, name) or next(filter(None, given), None)


def check_stateless(model: Any) -> None:
    for each in _models(model):
        for name in _SERVER_HISTORY:
            if _parameter(each, name):
                raise ValueError(
                    f"{name} makes the provider replay the old history, which undoes both "
                    "compaction and deletion. Create the model without it."
                )
        if re.search(r"'type': 'compact", str(_parameter(each, "context_management"))):
            raise ValueError(
                "Compaction in context_management makes the provider replace the prompt with a "
                "summary of its own, which no deletion can reach. Create the model without it."
            )


def with_sound_thinking(window: Window) -> Window:
    """Without thinking whose prompt has changed, whoever changed it.

    An edit of ours says so itself, but a removed message or an expired recall does not. So we keep
    two checksums: of the prompt through its latest thinking, and of what the next reply will see.
    """
    refused, seen = window.plan.get("bound_thinking", False), window.plan.get("seen")
    speakers = (step.shown[0] for step in window.history if not step.talk)
    if not (seen or any(edits.has_bound_thinking(message, refused) for message in speakers)):
        return window
    prompt = window.prompt()
    bound = [at for at, message in enumerate(prompt) if edits.has_bound_thinking(message, refused)]
    sums = _checksums(window, prompt)
    if not bound:
        return _having_seen(window, [0, sums[-1]])
    if seen:
        sound = sums[bound[-1] + 1] == seen[0] or sums[bound[-1]] == seen[1]
    else:  # Only a reply shows that its model binds thinking. The first is trusted within its turn.
        sound = len(bound) == 1 and not any(map(is_request, prompt[bound[0] :]))
    if not sound:
        window = window.edit()
        return _having_seen(window, [0, _checksums(window, window.prompt())[-1]])
    return _having_seen(window, [sums[bound[-1] + 1], sums[-1]])


def answered(window: Window, reply: BaseMessage) -> Window:
    """With the checksum that the first bound thinking would otherwise lack."""
    if window.plan.get("seen") or not edits.has_bound_thinking(reply, refused=False):
        return window
    return _having_seen(window, [0, _checksums(window, window.prompt())[-1]])


def _having_seen(window: Window, sums: list[int]) -> Window:
    if sums != window.plan.get("seen"):
        window = copy(window)  # The prompt is the same, so it is not measured again.
        window.plan = {**window.plan, "seen": sums}
    return window


def _checksums(window: Window, prompt: Sequence[BaseMessage]) -> list[int]:
    """One for each prefix of the prompt, from the empty one on."""

    def add(total: int, value: Any) -> int:
        return zlib.crc32(str(value).encode(errors="replace"), total)

    system = window.budget.system_prompt
    first = add(0, [system and system.content, window.plan.get("tools")])
    return list(accumulate(prompt, lambda n, m: add(add(n, m.content), calls(m)), initial=first))


def request(window: Window, model: Any, cache_breakpoints: bool) -> list[BaseMessage]:
    """The whole prompt, as `model` is to be sent it."""
    system = [window.budget.system_prompt] if window.budget.system_prompt else []
    prompt: list[BaseMessage] = [*system, *window.prompt()]
    if not cache_breakpoints or window.plan.get("unmarked"):
        return prompt
    mark, *others = map(_mark_for, _models(model))
    if mark is None or any(other != mark for other in others):  # A fallback gets this prompt too.
        return prompt
    if mark == "cachePoint":  # Its client joins neighbouring strings, but not once one is marked.
        prompt = [_in_blocks(m) if role(m) in ("human", "system") else m for m in prompt]
    # Ours go after the user's own marks: one with a long lifetime may not follow one with a short.
    theirs = [at for at, m in enumerate(prompt) for block in _as_list(m) if _holds(block, mark)]
    tools = window.budget.tools.values()
    free = MOST_BREAKPOINTS - len(theirs) - sum(_holds(tool, mark) for tool in tools)
    ends = _breakpoints(window, len(system))
    if mark == "prompt_cache_breakpoint":  # OpenAI marks the end itself, with one of the four.
        ends, free = ends[1:], free - 1
    nova = "amazon.nova" in _name(model)
    places = (_markable(prompt, range(end - 1, max(theirs, default=-1), -1), nova) for end in ends)
    for at in [at for at in dict.fromkeys(places) if at is not None][: max(0, free)]:
        prompt[at] = _marked(prompt[at], mark)
    return prompt


def _name(model: Any) -> str:
    names = (setting(model, field) for field in ("base_model_id", "model_id", "model_name"))
    return str(next(filter(None, names), ""))


def _mark_for(model: Any) -> Mark | None:
    """How this model is told what to cache, unless it needs no telling or the user has told it."""
    client = str(setting(model, "_llm_type"))
    if _parameter(model, "cache_control"):
        return None
    if "anthropic" in client:
        return "cache_control"
    if client == "amazon_bedrock_converse_chat" and _BEDROCK_CACHES.search(_name(model)):
        return "cachePoint"
    if client == "openai-chat" and _OPENAI_TAKES_MARKS.match(_name(model)):
        explicit = (_parameter(model, "prompt_cache_options") or {}).get("mode") == "explicit"
        return None if explicit else "prompt_cache_breakpoint"
    return None


def _breakpoints(window: Window, offset: int) -> list[int]:
    """Lengths of the prefixes that are worth caching, best first.

    Claude looks only 20 blocks back from a mark, so where an earlier call wrote is marked again.
    """
    steps = window.steps
    starts = list(accumulate((len(step.shown) for step in steps), initial=offset))
    kinds = {step.kind: starts[at] for at, step in enumerate(steps)}
    history = [(starts[at], s.shown[0]) for at, s in enumerate(steps) if s.kind == "history"]
    replies = [start for start, message in history if role(message) == "ai"]
    requests = [start for start, message in history if is_request(message)]
    new_turn = requests[-1:] > replies[-1:]
    ends = [
        starts[-1],
        kinds.get("recall"),  # The next turn has other text there.
        *replies[-1:],  # The end of the previous prompt.
        *(requests[-2:-1] if new_turn else ()),  # Where the previous turn had its recalled text.
        starts[window.head],
        kinds.get("summary"),
    ]
    return [end for end in ends if end is not None]


def _holds(item: Any, mark: Mark) -> bool:
    """Whether a content block or a tool has the mark."""
    if isinstance(item, Mapping):
        return mark in item or mark in (item.get("extras") or ())
    return mark in (getattr(item, "extras", None) or ())


def _markable(prompt: list[BaseMessage], places: range, nova: bool) -> int | None:
    """Clients drop a mark on a reply, and Nova refuses one on a result."""
    for at in places:
        if role(prompt[at]) != "ai" and not (nova and role(prompt[at]) == "tool"):
            last = media.native((_as_list(prompt[at]) or [""])[-1])
            text = last.get("type") == "text" and last["text"].strip()
            image = last.get("type") in ("image", "image_url") and not nova
            if (text or image) and not media.is_screenshot(prompt[at]):
                return at
    return None


def _as_list(message: BaseMessage) -> list[Any]:
    return [message.content] if isinstance(message.content, str) else message.content


def _in_blocks(message: BaseMessage) -> BaseMessage:
    if isinstance(message.content, str):
        return message.model_copy(update={"content": [media.native(message.content)]})
    return message


def _marked(message: BaseMessage, mark: Mark) -> BaseMessage:
    *rest, last = _as_list(message)
    block = dict(media.native(last))
    if mark == "cachePoint":
        end = [block, {mark: {"type": "default"}}]
    else:
        value = {"type": "ephemeral"} if mark == "cache_control" else {"mode": "explicit"}
        end = [{**block, mark: value}]
    return message.model_copy(update={"content": [*rest, *end]})
