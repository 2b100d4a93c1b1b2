"""The nodes that run before the model, as `build_agent` and `ContextMiddleware` set them up."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from langchain_core.embeddings import Embeddings
from langchain_core.tools import BaseTool

from lg_context.models import Model
from lg_context.nodes.clear import ClearToolResults
from lg_context.nodes.editor import Editor
from lg_context.nodes.read_result import read_result_tool
from lg_context.nodes.recall import Recall, recall_tool
from lg_context.nodes.searching import TIMEOUT
from lg_context.nodes.select_tools import SelectTools, find_tools_tool
from lg_context.nodes.summarize import Summarize
from lg_context.nodes.trim import Trim
from lg_context.window.budget import Budget


class Options(TypedDict, total=False):
    """Keyword arguments for each part, or `False` to leave a node out."""

    budget: Mapping[str, Any]
    select_tools: Mapping[str, Any] | bool
    clear: Mapping[str, Any] | bool
    summarize: Mapping[str, Any] | bool
    recall: Mapping[str, Any] | bool
    trim: Mapping[str, Any]


@dataclass
class Ladder:
    summarizer: Model | None
    embeddings: Embeddings | None
    options: Options

    def __post_init__(self) -> None:
        for name, given in self.options.items():
            if name not in Options.__annotations__:
                raise TypeError(
                    f"There is no option {name!r}. Give a node's options under its name, as in "
                    f'summarize={{"keep": ("messages", 20)}}: {", ".join(Options.__annotations__)}.'
                )
            always = name in ("budget", "trim")
            if not isinstance(given, Mapping if always else (Mapping, bool)):
                raise TypeError(f"{name} takes a dict of options{'' if always else ', or False'}.")
            if isinstance(given, Mapping) and given.keys() & {"persist", "messages_key"}:
                raise ValueError("For persist or messages_key, put the nodes in your own graph.")

    def wants(self, name: str) -> bool:
        return self.options.get(name) is not False

    def arguments(self, name: str) -> Mapping[str, Any]:
        given = self.options.get(name)
        return given if isinstance(given, Mapping) else {}

    def tools(self, budget: Budget) -> list[BaseTool]:
        """Our own tools, for a model that has others."""
        page = max(50, min(4000, budget.limit // 6))
        tools = [read_result_tool(page_tokens=page)]
        if self.wants("recall"):
            timeout = self.arguments("recall").get("timeout", TIMEOUT)
            tools.append(recall_tool(self.embeddings, max_tokens=min(page, 1500), timeout=timeout))
        if self.wants("select_tools"):  # It is offered only while some tools are not.
            tools.append(find_tools_tool())
        return tools

    def nodes(self, budget: Budget, with_tools: bool) -> list[Editor]:
        """Cheapest first."""
        nodes: list[Editor] = []
        if with_tools and self.wants("select_tools"):
            nodes.append(SelectTools(budget, self.embeddings, **self.arguments("select_tools")))
        if with_tools and self.wants("clear"):
            nodes.append(ClearToolResults(budget, **self.arguments("clear")))
        if self.wants("summarize"):
            nodes.append(Summarize(self.summarizer, budget, **self.arguments("summarize")))
        if self.wants("recall"):
            nodes.append(Recall(budget, self.embeddings, **self.arguments("recall")))
        return [*nodes, Trim(budget, **self.arguments("trim"))]
