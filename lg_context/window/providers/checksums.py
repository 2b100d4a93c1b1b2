"""Noticing that the prompt before a signed thinking block has changed, which voids the block.

An edit of ours says so in the plan, but a removed message or an expired quote does not. So the plan
keeps two checksums in `seen`: of the last prompt up to its latest thinking, and of all of it.
"""

import zlib
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.messages.calls import calls
from lg_context.messages.kinds import is_request
from lg_context.window.providers.thinking import has_bound_thinking
from lg_context.window.window import Window


def without_stale_thinking(window: Window) -> Window:
    """The window without any thinking whose prompt has changed, and with new checksums."""
    refused, seen = window.plan.get("bound_thinking", False), window.plan.get("seen")
    speakers = (step.shown[0] for step in window.history if not step.is_plain)
    if not (seen or any(has_bound_thinking(message, refused) for message in speakers)):
        return window
    prompt = window.prompt()
    bound = [at for at, message in enumerate(prompt) if has_bound_thinking(message, refused)]
    sums = _checksums(window, prompt)
    if not bound:
        return window.with_notes(seen=[0, sums[-1]])
    if seen:
        is_valid = sums[bound[-1] + 1] == seen[0] or sums[bound[-1]] == seen[1]
    else:
        # A thread that another program began has no checksums. Its first thinking block is
        # trusted until the user speaks again, since Claude needs it back during a tool loop.
        is_valid = len(bound) == 1 and not any(map(is_request, prompt[bound[0] :]))
    if not is_valid:
        return _with_checksum(window.edit())
    return window.with_notes(seen=[sums[bound[-1] + 1], sums[-1]])


def after_reply(window: Window, reply: BaseMessage) -> Window:
    """Start the checksums, if this reply is the first to show that its model binds thinking."""
    if window.plan.get("seen") or not has_bound_thinking(reply, refused=False):
        return window
    return _with_checksum(window)


def _with_checksum(window: Window) -> Window:
    return window.with_notes(seen=[0, _checksums(window, window.prompt())[-1]])


def _checksums(window: Window, prompt: Sequence[BaseMessage]) -> list[int]:
    """One for each prefix of the prompt, from the empty one on."""

    def add(total: int, value: Any) -> int:
        return zlib.crc32(str(value).encode(errors="replace"), total)

    system = window.budget.system_prompt
    first = add(0, [system and system.content, window.plan.get("tools")])
    return list(accumulate(prompt, lambda n, m: add(add(n, m.content), calls(m)), initial=first))
