"""Bringing back what has left the prompt, as a node and as a tool for the model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from langchain_core.embeddings import Embeddings
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import InjectedState

from lg_context.flow import Flow, arun, off_loop, run
from lg_context.messages.calls import calls
from lg_context.messages.content import plain, speaker
from lg_context.messages.kinds import is_filler, is_request
from lg_context.nodes.base import as_mapping
from lg_context.nodes.editor import Editor, prompt_of
from lg_context.nodes.events import report
from lg_context.nodes.read_result import Answer
from lg_context.nodes.saved_vectors import SavedVectors
from lg_context.nodes.searching import (
    TIMEOUT,
    Searcher,
    previous_turn,
    request_text,
    thread_of,
    unanswered,
)
from lg_context.search.index import Texts
from lg_context.search.terms import is_courtesy, leans_back, looks_back, seeks
from lg_context.window.budget import Budget
from lg_context.window.compaction import cuts
from lg_context.window.compaction.fit import drop_history
from lg_context.window.options import optional_number, whole_number
from lg_context.window.own_tools import OWN_TOOLS, RECALL_TOOL
from lg_context.window.plan import Span
from lg_context.window.prompt import Prompt
from lg_context.window.quotes import TO_THE_END, is_quoting, quoting
from lg_context.window.tokens.tokenizer import estimate
from lg_context.window.window import Window

LEAST, MOST, OF_WHAT_LEFT = 300, 3000, 1 / 6
"""Quotes are billed in full on each turn, where the history that they stand for would be billed
at a tenth. So they take this share of that history, from `LEAST` to `MOST` tokens."""
OF_DROPPED, SURE = 1 / 3, 0.8
"""Where the user's words are kept, they hold nearly all that a request needs. So unless it speaks
of the past, quotes take this share of the words dropped, or `LEAST` from this confidence on."""
OF_ROOM = 0.25  # Recall may take this share of the room even if history must give way.
BESIDE_TOOLS = 0.35  # It takes no more if there are tools, whose results will need the room.
FRAME = 56  # The quotes' heading and the fillers around it take about this many tokens.
SKIPS = 8  # After so many passages that do not fit, the room is nearly full and the search ends.


class Recall(Editor):
    """Quotes, just before each request, what bears on it among the messages that left the prompt.

    Args:
        embeddings: Adds meaning to keywords.
        max_tokens: The most to quote. By default a sixth of what has left the prompt, from 300
            to 3,000 tokens.
        max_messages: Search only so many of the latest messages, to bound the time of a turn.
        timeout: Seconds to wait for each call of `embeddings`, before keywords alone decide.
    """

    name = "recall"

    def __init__(
        self,
        budget: Budget,
        embeddings: Embeddings | None = None,
        *,
        max_tokens: int | None = None,
        max_messages: int | None = None,
        timeout: float = TIMEOUT,
        messages_key: str = "messages",
    ) -> None:
        super().__init__(budget, messages_key)
        self.max_tokens = optional_number("max_tokens", max_tokens, least=1)
        self.max_messages = optional_number("max_messages", max_messages, least=1)
        self.searcher = Searcher(self.name, embeddings, timeout)

    def due(self, window: Window) -> bool:
        recalled = window.plan.get("recalled")
        if recalled and recalled["request"] == window.request_id and not unanswered(window):
            return False
        if window.request < 0:
            return False
        return (
            bool(recalled and recalled["spans"])
            or cuts.over(window)
            or len(_whole(window, window.request)) < window.request
        )

    def edit(self, window: Window, config: RunnableConfig) -> Flow[Window]:
        return (yield from off_loop(self._recall(window, config)))

    def _recall(self, window: Window, config: RunnableConfig) -> Flow[Window]:
        request, earlier, spans = request_text(window), window.plan.get("recalled"), []
        if not is_courtesy(request):
            queries = [request]
            # A request such as "and the second?" is also searched by the turn before it, unless
            # that turn needed no quotes, which means that its subject is still in the prompt.
            if leans_back(request) and not (earlier and not earlier["spans"]):
                queries.append("\n".join(previous_turn(window)))
            # With no Summarize before us, Trim has yet to drop the history that does not fit.
            staying = drop_history(window, None) if cuts.over(window) else window
            hits = yield from _search(
                self.searcher, staying, queries, config, asked=False, most=self.max_messages
            )
            spans = hits.within(self._allowance(staying, hits) - FRAME, window.budget.counter.rough)
        moved = (earlier and earlier["spans"]) or (spans and not unanswered(window))
        change = window.edit if moved else window.edit_unseen
        after = change(recalled={"request": str(window.request_id), "spans": spans})
        if spans:
            report(self.name, "recalled", passages=len(spans), tokens=after.parts["recall"])
        return after

    def _allowance(self, window: Window, hits: "Hits") -> int:
        room = cuts.room(window)
        free = max(window.limit - window.tokens + window.parts["recall"], OF_ROOM * room)
        most, dropped = min(MOST, OF_WHAT_LEFT * hits.left), window.plan.get("words_dropped")
        wanted = max(LEAST, hits.confidence * most)
        if not (dropped is None or window.budget.keeps_more or looks_back(request_text(window))):
            earned = hits.confidence * min(most, OF_DROPPED * dropped)
            wanted = max(earned, LEAST if hits.confidence >= SURE else 0)
        wanted = self.max_tokens or wanted
        return int(min(wanted, free, BESIDE_TOOLS * room if window.budget.tools else room))


def recall_tool(
    embeddings: Embeddings | None = None,
    *,
    max_tokens: int = 1000,
    timeout: float = TIMEOUT,
    messages_key: str = "messages",
) -> BaseTool:
    """Lets the model search what has left its prompt. Give it to `Budget` and your `ToolNode`.

    It returns up to `max_tokens`. `embeddings` and `timeout` are as for `Recall`.
    """
    whole_number("max_tokens", max_tokens, least=1)
    searcher = Searcher(RECALL_TOOL, embeddings, timeout)
    # A tool is given the state's own messages, so any that middleware masks must not be embedded.
    by_keywords = Searcher(RECALL_TOOL, None, timeout)

    def flow(query: str, state: Any, config: RunnableConfig) -> Flow[Answer]:
        prompt = prompt_of(as_mapping(state), messages_key)
        chosen = by_keywords if prompt.plan.get("masked") else searcher
        hits = yield from _search(chosen, prompt, [query], config, asked=True)
        if spans := hits.within(max_tokens, estimate):
            return f"Passages: {len(spans)}.", quoting(spans)
        return "Nothing that has left your context matches. Try other words.", None

    def recall(query: str, state: Annotated[Any, InjectedState], config: RunnableConfig) -> Answer:
        return run(flow(query, state, config))

    async def arecall(query: str, state: Any, config: RunnableConfig) -> Answer:
        return await arun(off_loop(flow(query, state, config)))

    return StructuredTool.from_function(
        recall,
        arecall,
        name=RECALL_TOOL,
        description="Search the earlier messages and results that have left your context.",
        response_format="content_and_artifact",
    )


@dataclass
class Hits:
    messages: Sequence[BaseMessage]
    ranked: Iterable[tuple[int, int, int]]
    """A message's position, and a range of its text. The best comes first."""
    confidence: float = 0
    left: int = 0
    """Roughly, the tokens in all that could be recalled."""

    def within(self, tokens: int, count: Callable[[str], int]) -> list[Span]:
        """The best that fit, in the conversation's order."""
        texts: dict[int, str] = {}
        chosen, seen, too_long = [], set(), 0
        for index, start, end in self.ranked:
            if index not in texts:
                texts[index] = plain(self.messages[index])
            line = f"{speaker(self.messages[index])}: {texts[index][start:end]}\n"
            if line in seen:
                continue
            seen.add(line)
            if (size := count(line) + 2 * (end - start < len(texts[index]))) <= tokens:
                chosen.append((index, start, end))
                tokens -= size
            elif (too_long := too_long + 1) > SKIPS:
                break
        spans: list[Span] = []
        for index, start, end in sorted(chosen):
            end = end if end < len(texts[index]) else TO_THE_END
            if spans and spans[-1][::2] == [self.messages[index].id, start]:
                spans[-1][2] = end
            else:
                spans.append([self.messages[index].id, start, end])
        return spans


def _search(
    searcher: Searcher,
    prompt: Prompt,
    queries: list[str],
    config: RunnableConfig,
    *,
    asked: bool,
    most: int | None = None,
) -> Flow[Hits]:
    """Search the messages before the request. If the model `asked` by its tool, search them all.

    Unasked, a passage must also match better than its rivals: the replies and results in the
    prompt.
    """
    from lg_context.search.relevance import worth_quoting

    end = len(prompt.messages) if asked else prompt.request
    start = max(0, end - most) if most else 0
    messages = prompt.messages[start:end]
    whole = [index - start for index in _whole(prompt, end) if index >= start]
    if len(whole) == len(messages):
        return Hits(messages, [])
    thread = thread_of(prompt, config)
    archive = SavedVectors.of(searcher.index.embeddings, config, prompt.positions.ids[start:end])
    texts = Texts(thread, prompt.hashes()[start:end], lambda at: _searchable(messages[at]), archive)
    found = yield from searcher.search(texts, queries, thread)
    # An earlier request is no rival, since it may be this same question and holds no answer.
    rivals = [i for i in whole if not (asked or start + i < prompt.head or is_request(messages[i]))]
    rows, confidence, size = worth_quoting(found, whole, rivals, seeks(queries[0]))
    passages, owners = found.corpus.passages, found.corpus.owners
    ranked = ((int(owners[row]), passages[row].start, passages[row].end) for row in rows)
    return Hits(messages, ranked, confidence, size // 4)  # A token is about four bytes.


def _whole(prompt: Prompt, end: int) -> Sequence[int]:
    """Positions of the messages before `end` that have not left the prompt, even in part.

    Those in the user's words are not among them, since a match there should bring back its answer.
    """
    if prompt.tail == prompt.head and not any(
        map(prompt.plan.get, ("cleared", "shortened", "views"))
    ):
        return range(end)
    shown = ((prompt.index(m.id), m) for step in prompt.history for m in step.shown)
    whole = (
        index
        for index, copy in shown
        if 0 <= index < end
        and (copy.type != "tool" or copy.content == prompt.messages[index].content)
    )
    return [*range(prompt.head), *dict.fromkeys(whole)]


def _searchable(message: BaseMessage) -> str:
    """A message's text, unless it calls or answers our own tools, which only repeat others."""
    made = calls(message)
    searches = made and not message.text and all(call["name"] in OWN_TOOLS for call in made)
    return "" if searches or is_quoting(message) or is_filler(message) else plain(message)
