"""What `Recall` and `SelectTools` share: the index, the thread's name and the previous turn."""

import logging
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from langchain_core.embeddings import Embeddings
from langchain_core.runnables import RunnableConfig

from lg_context.flow import Flow
from lg_context.messages.content import body
from lg_context.messages.fields import role
from lg_context.messages.kinds import is_filler, is_request
from lg_context.nodes.base import report
from lg_context.search.index import Texts, index_for
from lg_context.window.prompt import Prompt

if TYPE_CHECKING:
    from lg_context.search.scores import Found

TIMEOUT = 30.0
REPLY = 400  # Characters at the end of a reply, which is where it offers or asks something.


class Searcher:
    """Searches for one node or tool, and reports embeddings that fail."""

    def __init__(self, node: str, embeddings: Embeddings | None, timeout: float) -> None:
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        self.node, self.index, self.timeout = node, index_for(embeddings), timeout

    def search(self, texts: Texts, queries: Sequence[str], thread: Hashable) -> "Flow[Found]":
        found = yield from self.index.search(texts, queries, thread, self.timeout)
        if found.error is not None:
            kind = type(found.error).__name__
            report(self.node, "embeddings_failed", level=logging.WARNING, error=kind)
        return found


def thread_of(layout: Prompt, config: RunnableConfig) -> Hashable:
    """With no id, a thread is known by its opening: callers then send it whole on each turn."""
    if (thread_id := config.get("configurable", {}).get("thread_id")) is not None:
        return str(thread_id)
    return hash(tuple(map(body, layout.messages[: layout.head + 1])))


def previous_turn(layout: Prompt) -> tuple[str, str]:
    """The request before the current one, and the end of its last reply."""
    reply = ""
    for index in range(layout.request - 1, layout.head - 1, -1):
        message = layout.messages[index]
        if is_request(message):
            return body(message), reply
        if not reply and role(message) == "ai" and not is_filler(message):
            reply = body(message)[-REPLY:]
    return "", reply


def unanswered(layout: Prompt) -> bool:
    """Whether the request is the last message. It may then have been edited under its old id."""
    return 0 <= layout.request == len(layout.messages) - 1


def request_text(layout: Prompt) -> str:
    request = layout.lookup(layout.request_id or "")
    return "" if request is None else request.text
