"""A model made ready for one call: bound to the tools on offer, with a prompt for each fallback."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from lg_context.models import layers, map_fallbacks, setting, with_tools
from lg_context.nodes.editor import window_of
from lg_context.recent import Recent
from lg_context.window.budget import Budget
from lg_context.window.compaction.fit import fit
from lg_context.window.providers import breakpoints
from lg_context.window.providers.server_history import check_stateless
from lg_context.window.providers.tool_loading import Way, with_loaded
from lg_context.window.window import Window

BINDINGS = 256
"""How many selections of tools stay bound to the model. Binding converts every schema again."""


class Client:
    def __init__(self, model: Any, budget: Budget) -> None:
        check_stateless(model)
        self.model, self.budget, bound = model, budget, setting(model, "tools")
        self.own_tools = budget.with_tools(bound) if bound and not budget.tools else None
        """The budget with the tools that the user bound to the model, if it lists none itself."""
        self._binds = bool(budget.tools) and not bound
        if self._binds and not hasattr(layers(model)[-1], "bind_tools"):
            raise TypeError("The budget has tools, and this model has no bind_tools to take them.")
        self._bound = Recent[tuple[str, ...], Runnable[Any, Any]](BINDINGS)

    def offering(self, tools: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
        """The model with these tools. `settings` must be the same at each call."""
        is_as_given = not self._binds and list(tools) == (self.own_tools or self.budget).offered()
        if not settings and (not tools or is_as_given):
            return self.model
        if (bound := self._bound.get(key := tuple(tools))) is None:
            self._bound.put(key, bound := with_tools(self.model, list(tools.values()), **settings))
        return bound


def rendered(window: Window, model: Any, way: Way, cache_breakpoints: bool) -> list[BaseMessage]:
    """The whole prompt, as `model` is to be sent it."""
    return breakpoints.request(with_loaded(window, way), model, cache_breakpoints)


def fitted(model: Any, window: Window, way: Way, cache_breakpoints: bool) -> Any:
    """The model, whose fallbacks each get a prompt for their own window and their own provider."""

    def render(fallback: Any) -> list[BaseMessage]:
        budget = window.budget.sized_for(fallback, or_the_same=True)
        smaller = fit(window_of(window.messages, window.plan, budget))
        return rendered(smaller, fallback, way, cache_breakpoints)

    return map_fallbacks(model, lambda fallback: _Fallback(fallback, render))


class _Fallback(Runnable[Any, Any]):
    """Calls a model with a prompt of its own, in place of the one made for the first model."""

    def __init__(self, model: Any, render: Callable[[Any], list[BaseMessage]]) -> None:
        self.model, self.render = model, render

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self.model.invoke(self.render(self.model), config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self.model.ainvoke(self.render(self.model), config, **kwargs)

    def bind_tools(self, tools: Sequence[Any], **settings: Any) -> "_Fallback":
        return _Fallback(with_tools(self.model, list(tools), **settings), self.render)
