"""The one pipeline behind `build_agent`, `ContextMiddleware` and `lg-context replay`."""

from collections.abc import Mapping
from typing import Any, TypedDict
from weakref import WeakValueDictionary

from langchain_core.embeddings import Embeddings
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from lg_context.flow import Flow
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
from lg_context.window.window import Window

PAGE_SHARE, SMALLEST_PAGE, LARGEST_PAGE = 1 / 6, 50, 4000
"""What `read_result` returns at once. It stays under the quarter at which a result is shortened."""
LARGEST_RECALL = 1500
"""The most tokens that one call of `recall` returns. The model can ask again in other words."""


class Options(TypedDict, total=False):
    """Keyword arguments for each part, or `False` to leave a node out."""

    budget: Mapping[str, Any]
    select_tools: Mapping[str, Any] | bool
    clear: Mapping[str, Any] | bool
    summarize: Mapping[str, Any] | bool
    recall: Mapping[str, Any] | bool
    trim: Mapping[str, Any]


class Pipeline:
    """The nodes that run before the model, cheapest first, and the tools that go with them.

    `build_agent` wires `nodes` into a graph. Where there is no graph, `edit` takes the same steps.
    """

    def __init__(
        self,
        budget: Budget,
        summarizer: Model | None,
        embeddings: Embeddings | None,
        options: Options,
        *,
        with_tools: bool = True,
    ) -> None:
        def wants(name: str) -> bool:
            return options.get(name) is not False

        self.budget = budget
        """The budget of the latest prompt. Middleware has another for each system prompt."""
        self.nodes: list[Editor] = []
        if with_tools and wants("select_tools"):
            self.nodes.append(SelectTools(budget, embeddings, **arguments(options, "select_tools")))
        if with_tools and wants("clear"):
            self.nodes.append(ClearToolResults(budget, **arguments(options, "clear")))
        if wants("summarize"):
            self.nodes.append(Summarize(summarizer, budget, **arguments(options, "summarize")))
        if wants("recall"):
            self.nodes.append(Recall(budget, embeddings, **arguments(options, "recall")))
        self.nodes.append(Trim(budget, **arguments(options, "trim")))

    def hides_tools(self, budget: Budget) -> bool:
        """Whether only some of this budget's tools are shown, whatever the chat."""
        first = self.nodes[0]
        return isinstance(first, SelectTools) and first.selects(Window([], {}, budget))

    def be_known_by(self, tool: BaseTool) -> None:
        self._tool, _by_tool[id(tool)] = tool, self  # Holding the tool keeps its id from reuse.

    def edit(self, window: Window, config: RunnableConfig) -> Flow[Window]:
        self.budget = window.budget
        for node in self.nodes:
            window = yield from node.step(window, config)
        return window


_by_tool: WeakValueDictionary[int, Pipeline] = WeakValueDictionary()


def pipeline_of(tool: BaseTool) -> Pipeline | None:
    """The pipeline known by this tool. A compiled graph shows no other sign of its middleware."""
    return _by_tool.get(id(tool))


def own_tools(budget: Budget, embeddings: Embeddings | None, options: Options) -> list[BaseTool]:
    """The tools with which a model gets back what the pipeline took out of its prompt."""
    page = max(SMALLEST_PAGE, min(LARGEST_PAGE, int(PAGE_SHARE * budget.limit)))
    tools = [read_result_tool(page_tokens=page)]
    if options.get("recall") is not False:
        timeout = arguments(options, "recall").get("timeout", TIMEOUT)
        tools.append(recall_tool(embeddings, max_tokens=min(page, LARGEST_RECALL), timeout=timeout))
    if options.get("select_tools") is not False:  # It is offered only while some tools are not.
        tools.append(find_tools_tool())
    return tools


def arguments(options: Options, name: str) -> Mapping[str, Any]:
    given = options.get(name)
    return given if isinstance(given, Mapping) else {}


def check(options: Options) -> None:
    for name, given in options.items():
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
