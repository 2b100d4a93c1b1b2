"""Marking what to cache, for providers that cache only the prefixes that a request marks."""

import re
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, Literal

from langchain_core.messages import BaseMessage

from lg_context.messages.content import is_screenshot
from lg_context.messages.fields import native, role
from lg_context.messages.kinds import is_request
from lg_context.models import layers, name_of, parameter, with_fallbacks
from lg_context.upstream.models import client_name
from lg_context.window.window import Window

Mark = Literal["cache_control", "cachePoint", "prompt_cache_breakpoint"]
MOST_BREAKPOINTS = 4  # Each of these providers refuses a request with more.
_BEDROCK_CACHES = re.compile(r"claude-(?:3-7|3-5-haiku|[a-z]+-[4-9])|amazon\.nova")
_OPENAI_TAKES_MARKS = re.compile(r"gpt-(?:5\.(?:[6-9]|\d\d)|[6-9])")


def request(window: Window, model: Any, cache_breakpoints: bool) -> list[BaseMessage]:
    """The whole prompt, as `model` is to be sent it."""
    system = [window.budget.system_prompt] if window.budget.system_prompt else []
    prompt: list[BaseMessage] = [*system, *window.prompt()]
    if not cache_breakpoints or window.plan.get("unmarked"):
        return prompt
    mark, *others = map(_mark_for, with_fallbacks(model))
    # A fallback gets the same prompt, and would refuse another provider's mark.
    if mark is None or any(other != mark for other in others):
        return prompt
    # Bedrock's client joins unmarked neighbouring strings, so a mark would change the prefix.
    if mark == "cachePoint":
        prompt = [_in_blocks(m) if role(m) in ("human", "system") else m for m in prompt]
    # Ours go after the user's own marks: one with a long lifetime may not follow one with a short.
    theirs = [at for at, m in enumerate(prompt) for block in _as_list(m) if _holds(block, mark)]
    tools = window.budget.tools.values()
    free = MOST_BREAKPOINTS - len(theirs) - sum(_holds(tool, mark) for tool in tools)
    ends = _breakpoints(window, len(system))
    if mark == "prompt_cache_breakpoint":  # OpenAI marks the end itself, with one of the four.
        ends, free = ends[1:], free - 1
    nova = "amazon.nova" in name_of(model)
    places = (_markable(prompt, range(end - 1, max(theirs, default=-1), -1), nova) for end in ends)
    for at in [at for at in dict.fromkeys(places) if at is not None][: max(0, free)]:
        prompt[at] = _marked(prompt[at], mark)
    return prompt


def _mark_for(model: Any) -> Mark | None:
    """The mark that the provider reads, or None if it needs none or the user sets their own."""
    client = client_name(layers(model)[-1])
    if parameter(model, "cache_control"):
        return None
    if "anthropic" in client:
        return "cache_control"
    if client == "amazon_bedrock_converse_chat" and _BEDROCK_CACHES.search(name_of(model)):
        return "cachePoint"
    if client == "openai-chat" and _OPENAI_TAKES_MARKS.match(name_of(model)):
        explicit = (parameter(model, "prompt_cache_options") or {}).get("mode") == "explicit"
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
        kinds.get("recall"),  # The next turn will have other quotes from here on.
        *replies[-1:],  # The end of the previous prompt.
        # The previous turn had its quotes here, so its cached prefix ends here.
        *(requests[-2:-1] if new_turn else ()),
        starts[window.head],
        # The user's words only grow at their end, so they stay cached through the next summary.
        kinds["words"] + 1 if "words" in kinds else kinds.get("summary"),
    ]
    return [end for end in ends if end is not None]


def _holds(item: Any, mark: Mark) -> bool:
    """Whether a content block or a tool has the mark."""
    if isinstance(item, Mapping):
        return mark in item or mark in (item.get("extras") or ())
    return mark in (getattr(item, "extras", None) or ())


def _markable(prompt: list[BaseMessage], places: range, nova: bool) -> int | None:
    """The first of these places that can take a mark. Replies cannot, nor tool results on Nova."""
    for at in places:
        if role(prompt[at]) != "ai" and not (nova and role(prompt[at]) == "tool"):
            last = native((_as_list(prompt[at]) or [""])[-1])
            text = last.get("type") == "text" and last["text"].strip()
            image = last.get("type") in ("image", "image_url") and not nova
            if (text or image) and not is_screenshot(prompt[at]):
                return at
    return None


def _as_list(message: BaseMessage) -> list[Any]:
    return [message.content] if isinstance(message.content, str) else message.content


def _in_blocks(message: BaseMessage) -> BaseMessage:
    if isinstance(message.content, str):
        return message.model_copy(update={"content": [native(message.content)]})
    return message


def _marked(message: BaseMessage, mark: Mark) -> BaseMessage:
    *rest, last = _as_list(message)
    block = dict(native(last))
    if mark == "cachePoint":
        end = [block, {mark: {"type": "default"}}]
    else:
        value = {"type": "ephemeral"} if mark == "cache_control" else {"mode": "explicit"}
        end = [{**block, mark: value}]
    return message.model_copy(update={"content": [*rest, *end]})
