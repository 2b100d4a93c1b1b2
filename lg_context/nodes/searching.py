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
from lg_context.nodes.base import thread_id_of
from lg_context.nodes.events import report
from lg_context.search.index import Texts, index_for
from lg_context.window.options import seconds
from lg_context.window.prompt import Prompt

if TYPE_CHECKING:
    from lg_context.search.scores import Found

TIMEOUT = 30.0  # Seconds for a call of the embeddings. A local model may first have to load.
REPLY = 400  # Only so many characters of a reply's end are read, where it offers or asks something.


class Searcher:
    """Searches for one node or tool, and reports embeddings that fail."""

    def __init__(self, node: str, embeddings: Embeddings | None, timeout: float) -> None:
        self.node, self.index, self.timeout = node, index_for(embeddings), seconds(timeout)

    def search(self, texts: Texts, queries: Sequence[str], thread: Hashable) -> "Flow[Found]":
        found = yield from self.index.search(texts, queries, thread, self.timeout)
        if found.error is not None:
            kind = type(found.error).__name__
            report(self.node, "embeddings_failed", level=logging.WARNING, error=kind)
        return found


def thread_of(prompt: Prompt, config: RunnableConfig) -> Hashable:
    """The thread's id. With none, its first messages name it, as callers then resend them all."""
    if (thread_id := thread_id_of(config)) is not None:
        return thread_id
    return hash(tuple(map(body, prompt.messages[: prompt.head + 1])))


def previous_turn(prompt: Prompt) -> tuple[str, str]:
    """The request before the current one, and the end of its last reply."""
    reply = ""
    for index in range(prompt.request - 1, prompt.head - 1, -1):
        message = prompt.messages[index]
        if is_request(message):
            return body(message), reply
        if not reply and role(message) == "ai" and not is_filler(message):
            reply = body(message)[-REPLY:]
    return "", reply


def unanswered(prompt: Prompt) -> bool:
    """Whether the request is the last message. It may then have been edited under its old id."""
    return 0 <= prompt.request == len(prompt.messages) - 1


def request_text(prompt: Prompt) -> str:
    request = prompt.lookup(prompt.request_id or "")
    return "" if request is None else request.text
