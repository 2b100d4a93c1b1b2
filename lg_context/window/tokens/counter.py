"""Tokens in messages, each counted once."""

import math
from collections.abc import Callable, Mapping, Sequence
from threading import Lock
from typing import Any

from cachetools import FIFOCache
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from lg_context.messages.calls import calls, read_by_model
from lg_context.messages.content import ATTACHMENTS, SEALED, as_json, blocks
from lg_context.messages.fields import fingerprint, role
from lg_context.window.tokens import media
from lg_context.window.tokens.tokenizer import estimate, tokenizer

TokenCounter = Callable[[list[BaseMessage]], int]

PER_MESSAGE, PER_CALL = 4, 10
"""About so many tokens of a chat format's own frame each message and each call."""
REMEMBERED = 100_000
"""Counts kept, in about 15 MB. That is the windows of a few thousand threads."""
SLICE = 4096
"""Characters counted at once. Tokenizers take quadratic time on a long run with no break."""
SAMPLES, SAMPLED = 24, 512
"""A text that fits no prompt is read at so many places, for so many characters at each."""
SEALED_A_TOKEN = 5
"""Encrypted text is billed as what it hides: four bytes a token, and a third more in base64."""
SAMPLE = "Please send the report for order 4471 to my office before the end of next week. " * 8


class Counter:
    """Counts as providers bill. It remembers hashes and counts, and never text."""

    def __init__(self, ceiling: int) -> None:
        self._ceiling = ceiling
        # A turn reads this for every message in the window. Unlike `Recent`, it needs no lock then.
        self._known, self._lock = FIFOCache[int, int](REMEMBERED), Lock()

    def count_up_to(self, ceiling: int) -> None:
        if ceiling > self._ceiling:
            with self._lock:  # A text that was only estimated may now fit a prompt.
                self._ceiling, self._known = ceiling, FIFOCache(REMEMBERED)

    @property
    def may_block(self) -> bool:
        return tokenizer().loading

    def text(self, text: str) -> int:
        """Exact up to the ceiling. A text beyond that fits no prompt, and is judged by samples."""
        count = tokenizer().counter()
        if len(text) > max(self._ceiling, 2 * SAMPLES * SAMPLED):
            starts = range(0, len(text) - SAMPLED, len(text) // SAMPLES)
            rate = sum(count(text[at : at + SAMPLED]) for at in starts) / (len(starts) * SAMPLED)
            if rate * len(text) > self._ceiling:
                return round(rate * len(text))
        return sum(count(text[start : start + SLICE]) for start in range(0, len(text), SLICE))

    def step(self, messages: Sequence[BaseMessage], is_plain: bool = False) -> int:
        """Tokens in one message, or in a model's calls together with their results."""
        if is_plain and not messages[0].name:
            text: Any = messages[0].content
            return PER_MESSAGE + self._once(hash(text), self.text, text)
        return sum(map(self.part, read_by_model(messages)))

    def part(self, message: BaseMessage) -> int:
        """Tokens in one message of a step. The user's counter is given only its text."""
        return self._once(fingerprint(message), self._message, message)

    def remembered(self, text: str) -> int:
        """`text`, for a string that will be asked about again."""
        return self._once(hash(text), self.text, text)

    def rough(self, text: str) -> int:
        """For one of hundreds of short texts. The user's counter may be too slow for so many."""
        return self.remembered(text)

    def lines(self, text: str) -> int:
        """For a new text whose lines were mostly counted before. It errs a little high."""
        return sum(map(self.remembered, text.splitlines(keepends=True)))

    def _once(self, key: int, count: Callable[[Any], int], value: Any) -> int:
        try:
            return self._known[key]
        except KeyError:
            tokens = count(value)
        with self._lock:
            self._known[key] = tokens
        return tokens

    def _message(self, message: BaseMessage) -> int:
        tokens = PER_MESSAGE + self.text(message.name or "")
        for call in calls(message):
            tokens += PER_CALL + self.text(f"{call['name']} {as_json(call['args'])}")
        if isinstance(message.content, str) and not message.additional_kwargs:
            return tokens + self.remembered(message.content)
        thought: list[int] = []
        for block in blocks(message):
            if block["type"] == "reasoning":
                thought.append(self.text(block.get("reasoning", "")) + _sealed(block))
            elif block["type"] not in ("tool_call", "invalid_tool_call"):
                tokens += self._block(block)
        # The reasoning shown may be a digest of a longer, encrypted one, which is billed whole.
        if thought:
            usage = getattr(message, "usage_metadata", None) or {}
            tokens += max(sum(thought), usage.get("output_token_details", {}).get("reasoning") or 0)
        return tokens

    def _block(self, block: Mapping[str, Any]) -> int:
        if isinstance(text := block.get("text"), str):
            return self.remembered(text)
        if block["type"] == SEALED:
            return _sealed(block)
        if block["type"] in ATTACHMENTS:
            return media.media_tokens(block)
        return self.text(as_json(block.get("value", block)))


def _sealed(block: Mapping[str, Any]) -> int:
    return int(block.get(SEALED, 0) // SEALED_A_TOKEN)


class OwnCounter(Counter):
    """The user's counter. It may call a provider, so it is given only valid conversations."""

    def __init__(self, count: TokenCounter) -> None:
        super().__init__(0)
        self._count = count

    @property
    def may_block(self) -> bool:
        return True

    def text(self, text: str) -> int:
        return self._count([HumanMessage(text)]) if text.strip() else 0

    def step(self, messages: Sequence[BaseMessage], is_plain: bool = False) -> int:
        return self._once(hash(tuple(map(fingerprint, messages))), self._framed, messages)

    def rough(self, text: str) -> int:
        """Our estimate, scaled up if the user's counter gives more on a sample."""
        return math.ceil(estimate(text) * max(1, self.remembered(SAMPLE) / estimate(SAMPLE)))

    def lines(self, text: str) -> int:
        return self.remembered(text)

    def _framed(self, messages: Sequence[BaseMessage]) -> int:
        """Put user messages around a step to make it a valid conversation, and subtract them."""
        first, user, alone = role(messages[0]), HumanMessage("."), self.remembered(".")
        if first == "human":
            return self._count(list(messages))
        if first == "system":
            return self._count([*messages, user]) - alone
        if role(messages[-1]) != "ai":
            return self._count([user, *messages]) - alone
        # A lone message also carries the prompt's fixed overhead, so a second one costs less.
        exchange = self._once(hash(("exchange",)), self._count, [user, AIMessage("."), user])
        closing = max(0, min(alone, (exchange - alone) // 2 - 1))
        return self._count([user, *messages, user]) - alone - closing
