"""Tokens in messages, each counted once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from lg_context.messages.calls import calls
from lg_context.messages.content import ATTACHMENTS, as_json, blocks
from lg_context.messages.fields import role
from lg_context.window.tokens import media
from lg_context.window.tokens.tokenizer import tokenizer

TokenCounter = Callable[[list[BaseMessage]], int]

PER_MESSAGE, PER_CALL = 4, 10
REMEMBERED = 50_000
SLICE = 4096  # Tokenizers take quadratic time on a long run with no break in it.


def fingerprint(value: Any) -> int:
    """A hash of JSON-like data. Strings remember theirs, so a large one costs nothing twice."""
    if isinstance(value, str):
        return hash(value)
    if isinstance(value, dict):
        return hash((*value, *map(fingerprint, value.values())))
    if isinstance(value, list):
        return hash(tuple(map(fingerprint, value)))
    return hash(repr(value))


def _key(message: BaseMessage) -> int:
    content, extra, made = message.content, message.additional_kwargs, calls(message)
    if not (made or extra) and isinstance(content, str):
        return hash((message.type, message.name, content))
    thought = extra.get("reasoning_content")
    return hash((message.type, message.name, fingerprint([content, made, thought])))


class Counter:
    """Counts as providers bill. It remembers hashes and counts, and never text."""

    def __init__(self, ceiling: int) -> None:
        self._ceiling = ceiling
        self._known: dict[int, int] = {}
        self._older: dict[int, int] = {}
        self._start()

    def _start(self) -> None:
        tokenizer()

    @property
    def may_block(self) -> bool:
        return tokenizer().loading

    def text(self, text: str) -> int:
        """Exact up to the ceiling. Text beyond that fits no prompt, and is extrapolated."""
        count, tokens = tokenizer().counter(), 0
        for start in range(0, len(text), SLICE):
            if tokens > self._ceiling:
                return tokens * len(text) // start
            tokens += count(text[start : start + SLICE])
        return tokens

    def step(self, messages: Sequence[BaseMessage], is_plain: bool = False) -> int:
        """Tokens in one message, or in a model's calls together with their results."""
        if (
            is_plain
            and not messages[0].name
            and (known := self._known.get(hash(messages[0].content)))
        ):
            return PER_MESSAGE + known
        tokens = 0
        for message in messages:
            key = _key(message)
            tokens += self._known.get(key) or self._remember(key, self._message, message)
        return tokens

    def remembered(self, text: str) -> int:
        """`text`, for a string that will be asked about again."""
        key = hash(text)
        return self._known.get(key) or self._remember(key, self.text, text)

    def _remember(self, key: int, count: Callable[[Any], int], value: Any) -> int:
        tokens = self._older.get(key) or count(value)
        if len(self._known) >= REMEMBERED:
            self._older, self._known = self._known, {}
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
                thought.append(self.text(block.get("reasoning", "")))
            elif block["type"] not in ("tool_call", "invalid_tool_call"):
                tokens += self._block(block)
        if thought:  # What is shown may be a digest of encrypted reasoning that is billed whole.
            usage = getattr(message, "usage_metadata", None) or {}
            tokens += max(sum(thought), usage.get("output_token_details", {}).get("reasoning") or 0)
        return tokens

    def _block(self, block: Mapping[str, Any]) -> int:
        if isinstance(text := block.get("text"), str):
            return self.remembered(text)
        if block["type"] in ATTACHMENTS:
            return media.media_tokens(block)
        return self.text(as_json(block.get("value", block)))


class OwnCounter(Counter):
    """The user's counter. It may be a provider's, so it only sees valid conversations."""

    def __init__(self, count: TokenCounter) -> None:
        super().__init__(0)
        self._count = count

    def _start(self) -> None:
        pass

    @property
    def may_block(self) -> bool:
        return True

    def text(self, text: str) -> int:
        return self._count([HumanMessage(text)]) if text.strip() else 0

    def step(self, messages: Sequence[BaseMessage], is_plain: bool = False) -> int:
        key = hash(tuple(map(_key, messages)))
        return self._known.get(key) or self._remember(key, self._framed, messages)

    def _framed(self, messages: Sequence[BaseMessage]) -> int:
        first, user, alone = role(messages[0]), HumanMessage("."), self.remembered(".")
        if first == "human":
            return self._count(list(messages))
        if first == "system":
            return self._count([*messages, user]) - alone
        if role(messages[-1]) != "ai":
            return self._count([user, *messages]) - alone
        exchange = self._known.get(0) or self._remember(
            0, self._count, [user, AIMessage("."), user]
        )
        closing = max(0, min(alone, (exchange - alone) // 2 - 1))
        return self._count([user, *messages, user]) - alone - closing
