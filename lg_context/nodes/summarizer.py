"""Writing one summary: by a model, in chunks, with extraction wherever the model fails."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import HumanMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp

from lg_context.flow import Flow, call, within
from lg_context.nodes.base import report
from lg_context.window.compaction import summary
from lg_context.window.compaction.extract import extract, passages_of
from lg_context.window.compaction.summary import Passage
from lg_context.window.placeholders import clip, fill
from lg_context.window.providers.errors import is_too_long
from lg_context.window.tokens.counter import PER_MESSAGE

SMALLEST_CHUNK, SMALLEST_SUMMARY = 200, 40  # In fewer tokens, nothing useful can be read or said.
ASKED = 2 / 3  # Models overrun the length that they are given, so they are asked for less.
WORDS_A_TOKEN = 3 / 4
BYTES_A_KEPT_TOKEN = 7  # A token is about four bytes, so an extract frees at least two fifths.


@dataclass
class Summarizer:
    """Serves one compaction, and keeps count of what that cost."""

    model: Runnable[Any, Any] | None
    prompt: str
    chunk_tokens: int
    timeout: float
    count: Callable[[str], int]
    config: RunnableConfig
    figures: Counter[str] = field(default_factory=Counter)

    @property
    def failed(self) -> bool:
        return self.figures["summarizer_failures"] > 0

    def write(self, passages: list[Passage], share: int) -> Flow[str]:
        """A summary of all the passages, within `share` tokens."""
        while self.model is not None and not self.failed:
            text = yield from self._read(passages, max(SMALLEST_SUMMARY, int(ASKED * share)))
            if self.count(text) <= share:
                return text
            read, passages = sum(len(said) for _, said in passages), passages_of(text)
            if len(text) > read // 2:  # This model does not condense, so another round is waste.
                break
        return self._extract(passages, share)

    def _extract(self, passages: list[Passage], tokens: int) -> str:
        whole = "\n".join(map(summary.line, passages))
        most = len(whole.encode(errors="replace")) // BYTES_A_KEPT_TOKEN
        tokens = min(tokens, max(SMALLEST_SUMMARY, most))
        return extract(passages, tokens, self.count) or clip(whole, tokens // 2)

    def _read(self, passages: list[Passage], tokens: int) -> Flow[str]:
        notes = []
        for chunk in list(summary.chunks(passages, self.chunk_tokens, self.count)):
            note = None if self.failed else (yield from self._ask(chunk, tokens))
            notes.append(note or self._extract(chunk, tokens))
        return "\n".join(notes)

    def _ask(self, chunk: list[Passage], tokens: int) -> Flow[str | None]:
        transcript = "\n".join(map(summary.line, chunk))
        text = fill(
            self.prompt, {"messages": transcript, "words": str(int(WORDS_A_TOKEN * tokens))}
        )
        config = merge_configs(self.config, {"tags": [TAG_NOSTREAM], "run_name": "summarizer"})
        try:
            request = call(self.model, "invoke", [HumanMessage(text)], config)
            reply = yield within(self.timeout, request)
        except GraphBubbleUp:
            raise
        except Exception as error:
            if is_too_long(error) and (size := self.count(transcript)) > 2 * SMALLEST_CHUNK:
                self.chunk_tokens = min(self.chunk_tokens, size // 2)
                return (yield from self._read(chunk, tokens))
            return self._fail(type(error).__name__)
        note = str(getattr(reply, "text", reply)).strip()
        usage = getattr(reply, "usage_metadata", None) or {}
        self.figures.update(
            summarizer_calls=1,
            summarizer_input_tokens=usage.get("input_tokens")
            or self.count(self.prompt) + sum(self.count(said) + PER_MESSAGE for _, said in chunk),
            summarizer_output_tokens=usage.get("output_tokens") or self.count(note),
        )
        return note or self._fail("EmptyReply")

    def _fail(self, error: str) -> str | None:
        # Only the error's type is reported, since its text may quote the conversation.
        report("summarize", "failed", level=logging.WARNING, error=error)
        self.figures["summarizer_failures"] += 1
        return None
