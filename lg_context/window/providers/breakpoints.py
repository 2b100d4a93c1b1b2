"""Marking what to cache, for providers that cache only the prefixes that a request marks."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, Literal

from langchain_core.messages import BaseMessage

from lg_context.messages.calls import made_by_code
from lg_context.messages.content import is_screenshot
from lg_context.messages.fields import field, native, role
from lg_context.messages.kinds import is_request
from lg_context.models import cache_policy, layers, name_of, parameter, setting
from lg_context.upstream.models import client_name
from lg_context.window.window import Window

Mark = Literal["cache_control", "cachePoint", "prompt_cache_breakpoint"]
MOST_BREAKPOINTS = 4  # Providers refuse a request with more, unless a profile says otherwise.


def request(window: Window, model: Any, cache_breakpoints: bool) -> list[BaseMessage]:
    """The whole prompt, as `model` is to be sent it."""
    system = [window.budget.system_prompt] if window.budget.system_prompt else []
    prompt: list[BaseMessage] = [*system, *window.prompt()]
    if not cache_breakpoints or window.plan.get("unmarked"):
        return prompt
    if (mark := _mark_for(model)) is None:
        return prompt
    rules = (cache_policy(model) or {}).get("explicit", {})
    # Bedrock's client joins unmarked neighbouring strings, so a mark would change the prefix.
    if mark == "cachePoint":
        prompt = [_in_blocks(m) if role(m) in ("human", "system") else m for m in prompt]
    # Ours go after the user's own marks: one with a long lifetime may not follow one with a short.
    theirs = [at for at, m in enumerate(prompt) for block in _as_list(m) if _holds(block, mark)]
    tools = window.budget.tools.values()
    free = rules.get("max_breakpoints", MOST_BREAKPOINTS) - len(theirs)
    free -= sum(_holds(tool, mark) for tool in tools)
    ends = _breakpoints(window, len(system))
    if mark == "prompt_cache_breakpoint":  # OpenAI marks the end itself, with one of the four.
        ends, free = ends[1:], free - 1
    # Nova takes no mark on a result or an image, and OpenAI's client strips Claude's from results.
    is_relayed = mark == "cache_control" and "openai" in client_name(layers(model)[-1])
    only_said = is_relayed or "amazon.nova" in name_of(model)
    after = max(theirs, default=-1)
    to_code: set[str] = set().union(*map(made_by_code, prompt))
    places = (_markable(prompt, range(end - 1, after, -1), only_said, to_code) for end in ends)
    for at in [at for at in dict.fromkeys(places) if at is not None][: max(0, free)]:
        prompt[at] = _marked(prompt[at], mark)
    return prompt


def _mark_for(model: Any) -> Mark | None:
    """The mark that the provider reads, or None if it needs none or the user sets their own."""
    client, policy = client_name(layers(model)[-1]), cache_policy(model)
    if parameter(model, "cache_control"):
        return None
    # With no profile, as behind a gateway, only the name can tell. A refused mark is dropped.
    is_claude = "anthropic" in client or "claude" in name_of(model).lower()
    if not (is_claude if policy is None else "explicit" in policy):
        return None
    if client == "amazon_bedrock_converse_chat" or setting(model, "beta_use_converse_api"):
        return "cachePoint"
    if is_claude:
        return "cache_control"
    is_manual = (parameter(model, "prompt_cache_options") or {}).get("mode") == "explicit"
    return "prompt_cache_breakpoint" if "openai" in client and not is_manual else None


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


def _markable(
    prompt: list[BaseMessage], places: range, only_said: bool, to_code: set[str]
) -> int | None:
    """The first of these places that can take a mark. Replies cannot, nor results sent to code."""
    for at in places:
        if role(prompt[at]) != "ai" and not (only_said and role(prompt[at]) == "tool"):
            last = native((_as_list(prompt[at]) or [""])[-1])
            text = last.get("type") == "text" and last["text"].strip()
            image = last.get("type") in ("image", "image_url") and not only_said
            is_read = field(prompt[at], "tool_call_id") not in to_code
            if (text or image) and is_read and not is_screenshot(prompt[at]):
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
