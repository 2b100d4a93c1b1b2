"""Rendering the prompt, and calling the model with it."""

import logging
from collections.abc import Callable, Mapping
from typing import Any
from uuid import uuid4

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from lg_context.flow import Flow, Request, call
from lg_context.messages.calls import calls
from lg_context.messages.fields import field
from lg_context.messages.kinds import is_paused
from lg_context.models import Model, layers, load_model, setting, with_tools
from lg_context.nodes.base import Update, as_mapping, report
from lg_context.nodes.editor import WindowNode, patch, prompt_of, reported, window_of
from lg_context.provenance import PLAN
from lg_context.recent import Recent
from lg_context.window import usage
from lg_context.window.budget import Budget
from lg_context.window.compaction.fit import fit
from lg_context.window.providers import breakpoints, checksums
from lg_context.window.providers.retries import another_try
from lg_context.window.providers.server_history import check_stateless
from lg_context.window.window import Window

RETRIES, PAUSES = 3, 10
"""How often the model is asked again after a refusal or a malformed call, and after a pause."""
BINDINGS = 256
"""How many selections of tools stay bound to the model. Binding converts every schema again."""

Send = Callable[[Window], Request]
"""Makes the request that calls the model with a window."""


def model_input(state: Any, *, messages_key: str = "messages") -> list[BaseMessage]:
    """The messages to send to the model: the state's, with the plan applied."""
    return prompt_of(as_mapping(state), messages_key).without_closing_filler()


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
        check_stateless(self.model)
        bound = setting(self.model, "tools")
        self._binds = bool(self.budget.tools) and not bound
        if bound and not self.budget.tools:
            self.budget = self.budget.carrying(self.budget.system_prompt, bound)
        if self._binds and not hasattr(layers(self.model)[-1], "bind_tools"):
            raise TypeError("The budget has tools, and this model has no bind_tools to take them.")
        self._bound = Recent[tuple[str, ...], Runnable[Any, Any]](BINDINGS)
        self._with_tools(None)

    def _with_tools(self, names: list[str] | None) -> Runnable[Any, Any]:
        tools = self.budget.tools
        key = tuple(self.budget.offered(names))
        if not key or not (self._binds or names is not None):
            return self.model
        if (bound := self._bound.get(key)) is None:
            bound = with_tools(self.model, [tools[name] for name in key])
            self._bound.put(key, bound)
        return bound

    def flow(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Update]:
        def send(window: Window) -> Request:
            prompt = breakpoints.request(window, self.model, self.cache_breakpoints)
            return call(self._with_tools(window.plan.get("tools")), "invoke", prompt, config)

        before = self.read(state, planned=PLAN in state)
        reply, unfinished, window = yield from call_model(before, send)
        planned = patch(before, window) if PLAN in state else {}
        return {self.messages_key: [*unfinished, reply], **planned}


def call_model(window: Window, send: Send) -> Flow[tuple[Any, list[BaseMessage], Window]]:
    """Call the model, and again while its turn is paused or all of its calls are malformed.

    Gives its last answer, its unfinished replies before that, and the window with the figures.
    """
    unfinished: list[BaseMessage] = []
    while True:
        answer, reply, window = yield from call_once(window, send)
        made = calls(reply)
        is_malformed = made and len(made) == len(field(reply, "invalid_tool_calls") or ())
        alike = sum(is_paused(earlier) == is_paused(reply) for earlier in unfinished)
        if alike >= (PAUSES if is_paused(reply) else RETRIES if is_malformed else 0):
            return answer, unfinished, window
        reply.id = reply.id or str(uuid4())
        unfinished.append(reply)
        window = window_of([*window.messages, reply], window.plan, window.budget)


def call_once(window: Window, send: Send) -> Flow[tuple[Any, BaseMessage, Window]]:
    """One answer, the reply in it, and the window that was accepted, with the call's figures."""
    window = checksums.without_stale_thinking(reported("trim", "trimmed", window, fit(window)))
    for retries_left in range(RETRIES, -1, -1):
        try:
            answer = yield send(window)
            break
        except Exception as error:
            if not retries_left or (other := another_try(window, error)) is None:
                raise
            report("model", "refused", level=logging.WARNING, error=type(error).__name__)
            window = checksums.without_stale_thinking(reported("model", "trimmed", window, other))
    # Middleware is answered with a `ModelResponse`, whose first message is the reply.
    reply = answer.result[0] if type(answer).__name__ == "ModelResponse" else answer
    if not isinstance(reply, BaseMessage):
        raise TypeError(
            f"The model returned {type(answer).__name__}, not a message. For structured "
            "output, call it in a node of your own, on model_input(state)."
        )
    figures, totals = usage.of_call(window, reply)
    report("model", "called", **figures)
    if usage.seems_truncated(window, figures):
        sizes = {"sent": window.tokens, "read": figures["provider_input_tokens"]}
        report("model", "truncated", level=logging.WARNING, **sizes)
    reply.response_metadata = {**reply.response_metadata, PLAN: figures}
    return answer, reply, checksums.after_reply(window, reply).with_notes(usage=totals)
