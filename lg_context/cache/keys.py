"""Computing a prompt's cache key. A thread's hash is kept, so a turn hashes only new messages."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from lg_context import provenance
from lg_context.cache.digests import digest, encode
from lg_context.cache.entries import Key
from lg_context.cache.replies import stable_content, stable_extras
from lg_context.messages.fields import fingerprint
from lg_context.messages.kinds import is_request
from lg_context.recent import Recent

_SERDE = JsonPlusSerializer()
_REMEMBERED = 500_000
"""Running hashes are kept for this many messages over all threads, which takes about 20 MB."""


class History:
    """The running hash of a list of messages."""

    def __init__(self) -> None:
        self.fingerprints: list[int] = []
        self.hash = sha256()
        self._calls: dict[str | None, int] = {}
        self._count = 0

    def add(self, message: BaseMessage) -> None:
        self.hash.update(encode([stable_content(message), self.envelope(message)]))

    def envelope(self, message: BaseMessage) -> list[Any]:
        """What the key takes from a message besides its content. Random call ids become numbers."""
        kind = getattr(message, "role", message.type)
        details: list[Any] = []
        if isinstance(message, AIMessage):
            kind = "ai"
            for call in (*message.tool_calls, *message.invalid_tool_calls):
                self._count += 1
                self._calls[call["id"]] = self._count
                details.append([call["name"], call["args"]])
        elif isinstance(message, ToolMessage):
            details.append([self._calls.get(message.tool_call_id), message.status])
        return [kind, message.name, stable_extras(message), details]


def is_data(value: Any) -> bool:
    """Whether a value can be part of a key, as an id can and a connection cannot."""
    try:
        _SERDE.dumps_typed(value)
    except TypeError:
        return False
    return True


def with_state(key: Key, values: Mapping[str, Any]) -> Key:
    """The key for a prompt together with other values of the state, if there are any."""
    # A repr would not do, as that of an array or a table leaves out its middle.
    saved = {name: _SERDE.dumps_typed(value) for name, value in values.items() if value is not None}
    if not saved:
        return key
    rest = digest(saved)
    return Key(digest(key.exact, rest), digest(key.context, rest), key.user)


class Keys:
    def __init__(self, turns: int | None) -> None:
        self._turns = turns
        self._histories = Recent[str | None, History](_REMEMBERED, lambda h: len(h.fingerprints))
        provenance.listeners.add(self)

    def thread_erased(self, thread_id: str) -> None:
        self._histories.take(thread_id)

    def make(
        self, setup: bytes, user: bytes, prompt: Sequence[BaseMessage], thread_id: str | None
    ) -> Key:
        """The key of a prompt that ends with a question."""
        *earlier, question = self._narrowed(prompt)
        history = self._history(earlier, thread_id)
        context = digest(setup, user, history, History().envelope(question))
        return Key(digest(context, stable_content(question)), context, user)

    def _narrowed(self, prompt: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
        if self._turns is None:
            return prompt
        start, left = len(prompt), self._turns
        while start and left:
            start -= 1
            left -= is_request(prompt[start])
        instructions = [message for message in prompt[:start] if isinstance(message, SystemMessage)]
        return [*instructions, *prompt[start:]]

    def _history(self, messages: list[BaseMessage], thread_id: str | None) -> bytes:
        history, now = self._histories.take(thread_id), list(map(fingerprint, messages))
        # Comparing ids would not be enough, since an edited message keeps its id.
        if not history or history.fingerprints != now[: len(history.fingerprints)]:
            history = History()
        for message in messages[len(history.fingerprints) :]:
            history.add(message)
        history.fingerprints, hashed = now, history.hash.digest()
        if now:
            self._histories.put(thread_id, history)
        return hashed
