"""Rendering the prompt, and calling the model with it."""

import logging
from collections.abc import Callable, Mapping
from typing import Any
from uuid import uuid4

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig, ensure_config

from lg_context.flow import Flow, Request, call, run
from lg_context.messages.calls import calls
from lg_context.messages.fields import field
from lg_context.messages.kinds import is_paused
from lg_context.models import Model, ModelFor, given_model
from lg_context.nodes.base import Update, as_mapping
from lg_context.nodes.client import Client, fitted, rendered
from lg_context.nodes.editor import WindowNode, patch, prompt_of, read_messages, reported, window_of
from lg_context.nodes.events import report
from lg_context.nodes.per_run import budget_for
from lg_context.provenance import PLAN
from lg_context.recent import Recent
from lg_context.window import usage
from lg_context.window.budget import Budget
from lg_context.window.compaction.fit import fit
from lg_context.window.plan import read_plan
from lg_context.window.providers import checksums
from lg_context.window.providers.retries import LEAST_WINDOW, another_try
from lg_context.window.providers.tool_loading import to_bind, undispatch, way_for
from lg_context.window.window import Window

RETRIES, PAUSES = 3, 10
"""How often the model is asked again after a refusal or a malformed call, and after a pause."""
CLIENTS = 32
"""How many of the models that runs choose stay bound to their tools."""

Send = Callable[[Window], Request]
"""Makes the request that calls the model with a window."""


def model_input(
    state: Any,
    budget: Budget | None = None,
    *,
    system_prompt: str | SystemMessage | None = None,
    messages_key: str = "messages",
) -> list[BaseMessage]:
    """The messages to send to the model: the state's, with the plan applied.

    Args:
        budget: With it, the list opens with its system prompt, and is trimmed if it does not fit.
        system_prompt: Takes the place of the budget's, for one that your node has just made.
    """
    state = as_mapping(state)
    if budget is None:
        if system_prompt is not None:
            raise TypeError(
                "To count a system_prompt, give the budget too: model_input(state, budget)."
            )
        return prompt_of(state, messages_key).without_closing_filler()
    if system_prompt is not None:
        budget = budget.with_system_prompt(system_prompt)
    budget = run(budget_for(budget, state, ensure_config()))
    window = fit(window_of(read_messages(state, messages_key), read_plan(state), budget))
    return [*filter(None, [budget.system_prompt]), *window.without_closing_filler()]


class CallModel(WindowNode):
    """Calls the model with the budget's system prompt and tools, and the managed messages.

    It trims a prompt that is still over budget, trims harder if the provider calls it too long,
    and records the call's figures.

    Args:
        model: A chat model, or a function of the state and the runtime that chooses one.
        budget: By default, that of `model`'s profile.
        name: The agent's name, which each reply gets, as other agents in the chat need.
        settings: Further arguments for the model's `bind_tools`, such as `tool_choice`.
        cache_breakpoints: Mark what to cache, for providers that cache nothing unasked.
    """

    name = "model"

    def __init__(
        self,
        model: Model | ModelFor,
        budget: Budget | None = None,
        *,
        name: str | None = None,
        settings: Mapping[str, Any] | None = None,
        cache_breakpoints: bool = True,
        messages_key: str = "messages",
    ) -> None:
        self.model = given_model(model)
        super().__init__(Budget(model=self.model) if budget is None else budget, messages_key)
        self.budget, self.cache_breakpoints = self.budget.with_model(self.model), cache_breakpoints
        self.speaker, self.settings = name, settings or {}
        self._clients = Recent[int, Client](CLIENTS)
        if not self.budget.model_varies:
            self._client(self.budget)

    def _client(self, budget: Budget) -> Client:
        client = self._clients.get(id(budget.model))
        if client is None or client.budget.tools.keys() != budget.tools.keys():
            self._clients.put(id(budget.model), client := Client(budget.model, budget))
        return client

    def flow(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Update]:
        def send(window: Window) -> Request:
            way = way_for(window, client.model, is_strict="strict" in self.settings)
            model = client.offering(to_bind(window, way), self.settings)
            prompt = rendered(window, model, way, self.cache_breakpoints)
            return call(
                fitted(model, window, way, self.cache_breakpoints), "invoke", prompt, config
            )

        before = yield from self.read(state, config, planned=PLAN in state)
        client = self._client(before.budget)
        if client.own_tools is not None:
            counted = client.own_tools.with_system_prompt(before.budget.system_prompt)
            before = window_of(before.messages, before.plan, counted)
        reply, unfinished, window = yield from call_model(before, send)
        for message in (*unfinished, reply):
            message.name = self.speaker or message.name
        planned = (yield from patch(state, before, window, config)) if PLAN in state else {}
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
    undispatch(reply, window)
    figures, totals = usage.of_call(window, reply)
    report("model", "called", **figures)
    if usage.seems_truncated(window, figures):
        sizes = {"sent": window.tokens, "read": figures["provider_input_tokens"]}
        report("model", "truncated", level=logging.WARNING, **sizes)
        # The prompt before this one was read whole, so its size is the limit, as after a refusal.
        lower = max(LEAST_WINDOW, window.plan["usage"]["last"]["counts"][0])
        window = window.with_notes(refused=[window.budget.limit, lower, len(window.messages)])
    reply.response_metadata = {**reply.response_metadata, PLAN: figures | usage.work_before(window)}
    return answer, reply, checksums.after_reply(window, reply).with_notes(usage=totals)
