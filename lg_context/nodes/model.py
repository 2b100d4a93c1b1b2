"""Rendering the prompt, and calling the model with it."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from lg_context.flow import Flow, Request, call
from lg_context.models import Model, load_model, setting
from lg_context.nodes.base import Update, as_mapping, report
from lg_context.nodes.editor import WindowNode, patch, read_messages, tallied
from lg_context.window import providers, usage
from lg_context.window.budget import Budget
from lg_context.window.fit import fit
from lg_context.window.layout import Layout
from lg_context.window.plan import CHANNEL, read_plan
from lg_context.window.view import Window

RETRIES = 3
HARDER = 0.7
"""The share of a refused prompt that the next try may take."""


def model_input(state: Any, *, messages_key: str = "messages") -> list[BaseMessage]:
    """The messages to send to the model: the state's, with the plan applied."""
    values = as_mapping(state)
    return Layout(read_messages(values, messages_key), read_plan(values)).as_it_stands()


class CallModel(WindowNode):
    """Calls the model with the budget's system prompt and tools, and the managed messages.

    It trims a prompt that is still over budget, trims harder if the provider calls it too long,
    and records the call's figures.

    Args:
        budget: By default, that of `model`'s profile.
        cache_breakpoints: Mark what to cache, for providers that cache nothing unasked.
    """

    name = "model"

    def __init__(
        self,
        model: Model,
        budget: Budget | None = None,
        *,
        cache_breakpoints: bool = True,
        messages_key: str = "messages",
    ) -> None:
        self.model, self.cache_breakpoints = load_model(model), cache_breakpoints
        super().__init__(Budget(model=self.model) if budget is None else budget, messages_key)
        providers.check_stateless(self.model)
        bound = setting(self.model, "tools")
        self._binds = bool(self.budget.tools) and not bound
        if bound and not self.budget.tools:
            self.budget = self.budget.carrying(self.budget.system_prompt, bound)
        if self._binds and not hasattr(self.model, "bind_tools"):
            raise TypeError("The budget has tools, and this model has no bind_tools to take them.")
        self._bound: dict[tuple[str, ...], Runnable[Any, Any]] = {}
        self._with_tools(None)

    def _with_tools(self, names: list[str] | None) -> Runnable[Any, Any]:
        tools = self.budget.tools
        key = tuple(self.budget.offered(names))
        if not key or not (self._binds or names is not None):
            return self.model
        if (bound := self._bound.get(key)) is None:
            if len(self._bound) >= 256:
                self._bound = {}
            bound = self.model.bind_tools([tools[name] for name in key])  # type: ignore[attr-defined]
            self._bound[key] = bound
        return bound

    def flow(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Update]:
        def send(window: Window) -> Request:
            prompt = providers.request(window, self.model, self.cache_breakpoints)
            return call(self._with_tools(window.plan.get("tools")), "invoke", prompt, config)

        before = self.read(state, planned=CHANNEL in state)
        reply, window = yield from ask(before, send)
        if not isinstance(reply, BaseMessage):
            raise TypeError(
                f"The model returned {type(reply).__name__}, not a message. For structured "
                "output, call it in a node of your own, on model_input(state)."
            )
        window = record(window, reply)
        return {self.messages_key: [reply], **(patch(before, window) if CHANNEL in state else {})}


def ask(window: Window, send: Callable[[Window], Request]) -> Flow[tuple[Any, Window]]:
    """The model's answer, and the window that it accepted."""
    window = providers.with_sound_thinking(tallied("trim", "trimmed", window, fit(window)))
    for _ in range(RETRIES):
        try:
            return (yield send(window)), window
        except Exception as error:
            if (other := _another_try(window, error)) is None:
                raise
            report("model", "refused", level=logging.WARNING, error=type(error).__name__)
            window = providers.with_sound_thinking(tallied("model", "trimmed", window, other))
    return (yield send(window)), window


def _another_try(window: Window, error: Exception) -> Window | None:
    if providers.is_too_long(error):
        other = fit(window.edit(refused=[window.budget.limit, int(HARDER * window.tokens)]))
    elif providers.is_stale_thinking(error):
        other = window.edit(bound_thinking=True)
    elif providers.is_bad_breakpoint(error) and not window.plan.get("unmarked"):
        return window.note(unmarked=True)
    else:
        return None
    return other if other.prompt() != window.prompt() else None


def record(window: Window, reply: BaseMessage) -> Window:
    """Put the call's figures on the reply, in the stream and in the thread's totals."""
    figures, totals = usage.of_call(window, reply)
    report("model", "called", **figures)
    reply.response_metadata = {**reply.response_metadata, CHANNEL: figures}
    return providers.answered(window, reply).with_usage(totals)
