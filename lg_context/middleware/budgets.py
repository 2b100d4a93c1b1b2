"""The budget of each request, for the model, the tools and the system prompt that it has."""

from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain.agents.structured_output import ToolStrategy
from langchain_core.tools import BaseTool

from lg_context.messages.content import as_json
from lg_context.values import strings
from lg_context.window.budget import Budget
from lg_context.window.providers.server_history import check_stateless


class Budgets:
    """Most requests are like the last one, so only what differs from it is worked out again."""

    def __init__(self, base: Budget, ours: Sequence[BaseTool]) -> None:
        self._ours = set(map(id, ours))
        self._last: tuple[list[Any], Budget] = ([], base)

    def of(self, request: ModelRequest[Any], model: Any) -> Budget:
        (last, budget), offered = (
            self._last,
            [request.response_format, request.tool_choice, *request.tools],
        )
        if model is not budget.model:
            check_stateless(model)
            # A fallback with no profile must not fail in the very outage that it is there for.
            budget = budget.sized_for(model, or_the_same=not budget.model_varies)
        if offered != last:
            # A plain chat, which runs no tools of its own, has no use for ours.
            theirs = [tool for tool in request.tools if id(tool) not in self._ours]
            is_chat = all(isinstance(tool, dict) for tool in theirs)
            budget = budget.with_tools(theirs if is_chat else request.tools)
            budget.reply_schema = _schema_of(request.response_format)
            budget.forced = frozenset(strings(request.tool_choice)).intersection(budget.tools)
        if request.system_message is not budget.system_prompt:
            budget = budget.with_system_prompt(request.system_message)
        self._last = offered, budget
        return budget


def _schema_of(strategy: Any) -> str:
    """The schemas that `response_format` adds to a request, whichever way they are sent."""
    if strategy is None:
        return ""
    specs = ToolStrategy(getattr(strategy, "__dict__", {}).get("schema", strategy)).schema_specs
    return as_json([spec.json_schema for spec in specs])
