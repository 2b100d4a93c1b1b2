"""Offering the model only the tools that bear on the request."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from langchain_core.embeddings import Embeddings
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool

from lg_context.flow import Flow, off_loop
from lg_context.messages.calls import calls
from lg_context.messages.fields import role
from lg_context.messages.kinds import is_request
from lg_context.nodes.base import as_mapping
from lg_context.nodes.editor import Editor, reported
from lg_context.nodes.searching import (
    TIMEOUT,
    Searcher,
    previous_turn,
    request_text,
    thread_of,
    unanswered,
)
from lg_context.search.index import TOOLS, Texts
from lg_context.search.terms import asks, is_courtesy, leans_back, words
from lg_context.window.budget import Budget
from lg_context.window.options import tool_names, whole_number
from lg_context.window.own_tools import FIND_TOOL, OWN_TOOLS
from lg_context.window.plan import read_plan
from lg_context.window.window import Window

SHARE, CROWDING = 0.25, 0.5
"""Schemas above the first share of the budget are worth selecting from. Above the second, they
leave too little for the conversation, even if only a few can be left out."""
PROVIDERS_MOST = 128  # OpenAI takes no more tools in one request.
NEEDED = 3  # A change voids the provider's cache, so a set stays while it has the best three.
FOUND = 5  # A call of `find_tools` adds this many, since the best match is often not the right one.


class Catalogue(NamedTuple):
    """A budget's tools: those that are always on, and the others as texts to search."""

    tools: Mapping[str, Any]
    fixed: list[str]
    optional: dict[str, tuple[str, str]]


class SelectTools(Editor):
    """Offers the budget's tools that best match the request, once the schemas outgrow their share.

    A changed set voids the provider's cache, so a set stays for as long as it serves.

    Args:
        embeddings: Adds meaning to keywords.
        max_tools: How many to offer, besides those that are always on.
        always: Names of tools that are always on.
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

    def selected(self, state: Any) -> list[Any]:
        """The tools to bind, for a model node of your own."""
        names = self.budget.offered(read_plan(as_mapping(state)).get("tools"))
        return [self.budget.tools[name] for name in names]

    def due(self, window: Window) -> bool:
        current = window.plan.get("tools")
        if not self._selects(window):
            return current is not None
        if current is None or unanswered(window) or _finding(window):
            return True
        fixed = self._catalogue(window.budget).fixed
        stale = window.budget.offered(current) != current
        return stale or not {*fixed, *self._latest_calls(window)} <= set(current)

    def step(self, window: Window, config: RunnableConfig) -> Flow[Window]:
        """This skips the check that the prompt can fit, since fewer tools may make it fit."""
        return (yield from self.edit(window, config)) if self.due(window) else window

    def edit(self, window: Window, config: RunnableConfig) -> Flow[Window]:
        names = None
        if self._selects(window):
            names = yield from off_loop(self._select(window, config))
        if names == window.plan.get("tools"):
            return window
        after = window.edit(tools=names)
        return reported(self.name, "selected", window, after)

    def _selects(self, window: Window) -> bool:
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
        if (
            (last := self._last) is None
            or last.tools is not budget.tools
            or not budget.forced <= set(last.fixed)
        ):
            kept = self.always | budget.forced | budget.deferred
            optional = {
                name: _described(name, schema.get("function", schema))
                for name, schema in budget.schemas.items()
                if name not in kept and not _is_hosted(budget.tools[name])
            }
            fixed = [name for name in budget.tools if name not in optional]
            self._last = last = Catalogue(budget.tools, fixed, optional)
        return last

    def _latest_calls(self, window: Window) -> list[str]:
        optional = self._catalogue(window.budget).optional
        names = _called(window.history[-1].shown if window.history else [])
        return [name for name in names if name in optional]

    def _select(self, window: Window, config: RunnableConfig) -> Flow[list[str]]:
        _, fixed, optional = self._catalogue(window.budget)
        current = [name for name in window.plan.get("tools") or () if name in optional]
        asked = _queries(window, fresh=unanswered(window) or not current)
        rankings = yield from self._rank(window, [query for query, _ in asked], config)
        matches = [
            name
            for ranking, (_, count) in zip(rankings, asked, strict=True)
            for name in ranking[: min(count, self.max_tools)]
        ]
        in_use, used_before = ([n for n in turn if n in optional] for turn in _used(window))
        found = matches if _finding(window) else []
        needed = list(dict.fromkeys([*found, *in_use, *matches]))
        count = min(
            max(self.max_tools, len({*found, *in_use})), max(1, PROVIDERS_MOST - len(fixed))
        )
        if current and set(needed[:count]) <= set(current):
            wanted, count = [*needed, *current], len(current)
        else:
            wanted = [
                *needed,
                *used_before,
                *(rankings[0] if rankings else ()),
                *current,
                *optional,
            ]
        chosen = _fitting(window, fixed, list(dict.fromkeys(wanted))[:count])
        # The old order stays, and what was just found comes last, where the model is told to look.
        staying = [name for name in dict.fromkeys([*current, *chosen]) if name not in found]
        return [*fixed, *(name for name in dict.fromkeys([*staying, *found]) if name in chosen)]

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
        return "Any matching tools are now last in your list of tools. If none fits, rephrase."

    description = "You have more tools than are listed. Say what you need to do, to get them."
    return StructuredTool.from_function(find, name=FIND_TOOL, description=description)


def _spare(window: Window) -> int:
    return window.budget.limit - window.parts["system"] - window.parts["request"]


def _fitting(window: Window, fixed: list[str], wanted: list[str]) -> list[str]:
    """The wanted tools that fit: the first in all the spare room, and the rest in half of it."""
    size = window.budget.tool_tokens
    chosen: list[str] = []
    tokens = size(fixed)
    for name in wanted:
        if tokens + size([name]) <= _spare(window) * (CROWDING if chosen else 1):
            chosen.append(name)
            tokens += size([name])
    return chosen or wanted[:1]  # If none fits, the budget's error says so.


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


def _used(window: Window) -> tuple[list[str], list[str]]:
    """The tools called for this request, and for the one before."""
    messages, request = window.messages, max(window.request, 0)
    before = next((i for i in range(request - 1, -1, -1) if is_request(messages[i])), 0)
    return _called(messages[request:]), _called(messages[before:request])


def _is_hosted(tool: Any) -> bool:
    """A dict that is no function's schema names a tool that the provider runs."""
    keys = ("function", "parameters", "input_schema")
    return isinstance(tool, Mapping) and not any(key in tool for key in keys)


def _described(name: str, schema: Mapping[str, Any]) -> tuple[str, str]:
    """The name is embedded apart, since it would be lost in a long description."""
    parameters = schema.get("parameters") or schema.get("input_schema") or {}
    lines = [schema.get("description") or words(name), *_parameter_text(parameters)]
    return words(name), "\n".join(lines)


def _parameter_text(schema: Any, depth: int = 8) -> Iterator[str]:
    """Parameters' names, descriptions and allowed values."""
    if not (depth and isinstance(schema, Mapping)):
        return
    if isinstance(description := schema.get("description"), str):
        yield description
    if values := schema.get("enum"):
        yield " ".join(map(str, values))
    for name, inner in schema.get("properties", {}).items():
        yield " ".join([words(name), *_parameter_text(inner, depth - 1)])
    for inner in (schema.get("items"), *schema.get("anyOf", ())):
        yield from _parameter_text(inner, depth - 1)
