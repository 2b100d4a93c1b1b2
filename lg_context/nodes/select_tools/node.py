"""`SelectTools`: a list of tools that all threads share, and more for each request."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import chain, takewhile
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool

from lg_context.flow import Flow, off_loop
from lg_context.messages.calls import calls
from lg_context.messages.fields import role
from lg_context.nodes.base import as_mapping
from lg_context.nodes.editor import Editor, prompt_of, reported
from lg_context.nodes.searching import (
    TIMEOUT,
    Searcher,
    previous_turn,
    request_text,
    thread_of,
    unanswered,
)
from lg_context.nodes.select_tools.catalogue import Catalogue
from lg_context.nodes.select_tools.habits import Habits
from lg_context.search.index import TOOLS, Texts
from lg_context.search.terms import asks, is_courtesy, leans_back
from lg_context.window.budget import Budget
from lg_context.window.options import tool_names, whole_number
from lg_context.window.own_tools import FIND_TOOL, OWN_TOOLS
from lg_context.window.window import Window

SHARE, CROWDING = 0.25, 0.5
"""Schemas above the first share of the budget are worth selecting from. Above the second, they
leave too little for the conversation, even if only a few can be left out."""
PROVIDERS_MOST = 128  # OpenAI takes no more tools in one request.
NEEDED = 3  # A later request gets no more tools while its best three are in view.
FOUND = 5  # A call of `find_tools` adds this many, since the best match is often not the right one.
LISTED_SHARE, MOST_LISTED = 0.15, 32  # The shared list takes no more of the budget, or more tools.
LOADED = 4  # When a thread has loaded so many times `max_tools`, its earlier requests' tools go.


class SelectTools(Editor):
    """Once the schemas outgrow their share, shows the model only some of the budget's tools.

    Those that the agent's threads really call are its list of tools. Those that best match a
    request are loaded beside that request, where they void no cached prefix.

    Args:
        embeddings: Adds meaning to keywords.
        max_tools: How many of a request's best matches are shown.
        always: Names of tools that are always on the list.
        share: Select when all schemas take more than this fraction of the budget; 0 for always.
            By default a quarter, or a half if selecting would leave most of the tools.
        timeout: Seconds to wait for each call of `embeddings`, before keywords alone decide.
    """

    name = "select_tools"

    def __init__(
        self,
        budget: Budget,
        embeddings: Embeddings | None = None,
        *,
        max_tools: int = 8,
        always: Collection[str] = (),
        share: float | None = None,
        timeout: float = TIMEOUT,
        messages_key: str = "messages",
    ) -> None:
        super().__init__(budget, messages_key)
        self.max_tools = whole_number("max_tools", max_tools, least=1)
        always = tool_names("always", always)
        if budget.tools and (unknown := set(always) - set(budget.tools)):
            raise ValueError(f"always names {sorted(unknown)}, which are not among the tools.")
        if share is not None and not (type(share) in (int, float) and 0 <= share <= 1):
            raise ValueError(f"share must be a fraction from 0 to 1, not {share!r}.")
        self.always, self.share = {*always, *OWN_TOOLS}, share
        self.searcher = Searcher(self.name, embeddings, timeout)
        self._last: Catalogue | None = None
        self._habits = Habits()

    def selected(self, state: Any) -> list[Any]:
        """The tools to bind, for a model node of your own."""
        names = prompt_of(as_mapping(state), self.messages_key).tools_in_view()
        return [self.budget.tools[name] for name in self.budget.offered(names)]

    def due(self, window: Window) -> bool:
        if not self.selects(window):
            return window.plan.get("tools") is not None
        if self._is_stale(window) or unanswered(window) or _finding(window):
            return True
        return bool(self._newly_called(window))

    def step(self, window: Window, config: RunnableConfig) -> Flow[Window]:
        """This skips the check that the prompt can fit, since fewer tools may make it fit."""
        return (yield from self.edit(window, config)) if self.due(window) else window

    def edit(self, window: Window, config: RunnableConfig) -> Flow[Window]:
        if not self.selects(window):
            return reported(self.name, "selected", window, window.edit(tools=None, loaded=[]))
        after = window
        if is_new := self._is_stale(window):
            after = window.edit(tools=(yield from self._list(window, config)), loaded=[])
        if called := self._newly_called(after):
            fits, catalogue = partial(_may_list, window), self._catalogue(window.budget)
            listed = [name for name in after.plan["tools"] or () if name in catalogue.optional]
            yield from self._habits.note(catalogue.id, called, listed, fits, config)
            after = after.with_notes(counted_tools=[*after.plan.get("counted_tools", ()), *called])
        wanted = yield from off_loop(self._wanted(after, config, is_new=is_new))
        after = self._load(after, list(dict.fromkeys([*called, *wanted])))
        is_same = after.tools_in_view() == window.tools_in_view()
        return after if is_same else reported(self.name, "selected", window, after)

    def selects(self, window: Window) -> bool:
        """Whether there are too many tools to show them all."""
        budget = window.budget
        count, tokens = len(budget.tools) - len(budget.deferred), budget.tool_tokens()
        if count > PROVIDERS_MOST or tokens > _spare(window):
            return count > 0
        if len(budget.tools.keys() - self.always - budget.deferred) <= self.max_tools:
            return False
        share = self.share
        if share is None:  # Leaving out a few tools saves less than a voided cache costs.
            share = SHARE if count > 2 * self.max_tools + len(self.always) else CROWDING
        return tokens > share * budget.limit

    def _catalogue(self, budget: Budget) -> Catalogue:
        last = self._last
        if last is None or last.tools is not budget.tools or not budget.forced <= set(last.fixed):
            self._last = last = Catalogue(budget, self.always)
        return last

    def _is_stale(self, window: Window) -> bool:
        """Whether the thread needs a list. It keeps its first for as long as it can."""
        listed = window.plan.get("tools")
        if listed is None or "loaded" not in window.plan:
            return True
        is_whole = set(self._catalogue(window.budget).fixed) <= set(listed)
        return not is_whole or window.budget.offered(listed) != listed

    def _list(self, window: Window, config: RunnableConfig) -> Flow[list[str]]:
        catalogue, system = self._catalogue(window.budget), window.budget.system_prompt
        if record := (yield from self._habits.read(catalogue.id, config)):
            shared = [name for name in record["listed"] if name in catalogue.optional]
        else:  # Until calls tell, the tools that the instructions speak of are the best guess.
            shared = catalogue.named_in(system.text) if system else []
        while not _may_list(window, shared):
            shared = shared[:-1]
        return [*catalogue.fixed, *shared]

    def _newly_called(self, window: Window) -> list[str]:
        """The tools in the latest step that are not on the list, if this thread's first use."""
        known = {*(window.plan.get("tools") or ()), *window.plan.get("counted_tools", ())}
        names = _called(window.history[-1].shown if window.history else [])
        return [n for n in names if n in self._catalogue(window.budget).optional and n not in known]

    def _wanted(self, window: Window, config: RunnableConfig, *, is_new: bool) -> Flow[list[str]]:
        """The tools that should be in view now, the most needed first."""
        optional, in_view = (
            self._catalogue(window.budget).optional,
            set(window.tools_in_view() or ()),
        )
        asked = _queries(window, fresh=is_new or unanswered(window))
        rankings = yield from self._rank(window, [query for query, _ in asked], config)
        best = [
            ranking[: min(n, self.max_tools)]
            for ranking, (_, n) in zip(rankings, asked, strict=True)
        ]
        needed, used = list(chain(*best)), _called([m for s in window.history for m in s.shown])
        in_use = [name for name in used if name in optional]
        if _finding(window) or not rankings or in_view.issuperset(needed):
            return [*needed, *in_use]
        # Where the list has served this thread, only what beats its tools is worth loading.
        if not set(window.plan["tools"] or ()).isdisjoint(in_use):
            return [
                *in_use,
                *chain(*(takewhile(lambda n: n not in in_view, each) for each in best)),
            ]
        return [*in_use, *list(dict.fromkeys([*needed, *rankings[0]]))[: self.max_tools]]

    def _load(self, window: Window, wanted: list[str]) -> Window:
        """The window with those of these tools loaded at its end that are not in view yet."""
        in_view = window.tools_in_view() or []
        if not (new := [name for name in wanted if name not in in_view]) or not window.history:
            return window
        listed, groups = window.plan["tools"] or [], [list(group) for group in window.loaded]
        is_crowded = window.budget.tool_tokens([*in_view, *new]) > CROWDING * _spare(window)
        change = window.edit_unseen
        if groups and (
            is_crowded or len(in_view) - len(listed) + len(new) > LOADED * self.max_tools
        ):
            change, groups, in_view = window.edit, [], listed
            new = [name for name in wanted if name not in listed]
        anchor = window.messages[window.history[-1].end - 1].id
        return change(loaded=[*groups, [anchor, _fitting(window, in_view, new)]])

    def _rank(
        self, window: Window, queries: list[str], config: RunnableConfig
    ) -> Flow[list[list[str]]]:
        """For each query, the names of the tools that match it at all, best first."""
        from lg_context.search.relevance import ranked_tools

        if not queries:
            return []
        optional = self._catalogue(window.budget).optional
        names, described = list(optional), list(chain.from_iterable(optional.values()))
        texts = Texts(TOOLS, list(map(hash, described)), described.__getitem__)
        found = yield from self.searcher.search(texts, queries, thread_of(window, config))
        rankings = (ranked_tools(found, match, len(names)) for match in found.matches)
        return [[names[at] for at in ranking] for ranking in rankings]


def find_tools_tool() -> BaseTool:
    """Lets the model ask for tools that are not on offer. Give it to `Budget` and your `ToolNode`.

    `SelectTools` does the search, since only it knows which tools this request may use.
    """

    def find(query: str) -> str:
        return "Any matching tools are now available to you. If none fits, rephrase."

    description = "You have more tools than are listed. Say what you need to do, to get them."
    return StructuredTool.from_function(find, name=FIND_TOOL, description=description)


def _spare(window: Window) -> int:
    return window.budget.limit - window.parts["system"] - window.parts["request"]


def _may_list(window: Window, names: list[str]) -> bool:
    tokens = window.budget.tool_tokens(names) - window.budget.tool_tokens([])
    return len(names) <= MOST_LISTED and tokens <= LISTED_SHARE * window.budget.limit


def _fitting(window: Window, fixed: list[str], wanted: list[str]) -> list[str]:
    """The wanted tools that fit: the first in all the spare room, and the rest in half of it."""
    size = window.budget.tool_tokens
    chosen: list[str] = []
    tokens = size(fixed)
    for name in wanted:
        if tokens + size([name]) <= _spare(window) * (CROWDING if chosen else 1):
            chosen.append(name)
            tokens += size([name])
    room = max(1, PROVIDERS_MOST - len(fixed))
    return (chosen or wanted[:1])[:room]  # The budget's error says if none fits.


def _queries(window: Window, fresh: bool) -> list[tuple[str, int]]:
    """What to search for, and how many of each query's best matches must be on offer."""
    if searches := _finding(window):
        return [(query, FOUND) for query in searches]
    if not fresh:
        return []
    request, (before, reply) = request_text(window), previous_turn(window)
    queries = [] if is_courtesy(request) else [(request, NEEDED)]
    # A request such as "yes" may accept an offer that the reply made.
    if reply and (asks(reply) or leans_back(request)):
        queries.append((reply, 1 if queries else NEEDED))
    if before and leans_back(request):
        queries.append((before, 1))
    return queries


def _finding(window: Window) -> list[str]:
    """What the model has just asked `find_tools` for."""
    latest = window.history[-1].shown if window.history else []
    made = (call for message in latest for call in calls(message) if call["name"] == FIND_TOOL)
    return [str(call["args"].get("query", "")) for call in made if isinstance(call["args"], dict)]


def _called(messages: Sequence[BaseMessage]) -> list[str]:
    """Tools' names, latest first."""
    made = (call for m in reversed(messages) if role(m) == "ai" for call in calls(m))
    return list(dict.fromkeys(call["name"] for call in made))
