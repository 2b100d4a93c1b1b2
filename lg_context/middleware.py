"""The same window management, for LangChain's `create_agent`."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated, Any, NotRequired, Unpack

from langchain_core.embeddings import Embeddings
from langgraph.config import get_config
from langgraph.types import Command

from lg_context.extras import require
from lg_context.flow import Flow, Request, arun, off_loop, run
from lg_context.messages.content import as_json
from lg_context.models import Model
from lg_context.nodes.editor import patch, window_of
from lg_context.nodes.model import call_model
from lg_context.pipeline import Options, Pipeline, arguments, check, own_tools
from lg_context.window.budget import Budget
from lg_context.window.plan import merge, read_plan
from lg_context.window.providers import breakpoints
from lg_context.window.providers.server_history import check_stateless
from lg_context.window.window import Window

require("langchain.agents", "langchain")

from langchain.agents.middleware.types import (  # noqa: E402
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
)
from langchain.agents.structured_output import ToolStrategy  # noqa: E402

UNKNOWN_WINDOW = 24_000
"""The budget by which our tools' pages are sized, when the agent's model is not yet known."""


class State(AgentState[Any]):
    lg_context: NotRequired[Annotated[dict[str, Any], PrivateStateAttr, merge]]


class ContextMiddleware(AgentMiddleware[State, Any]):
    """Manages each model call's window as `build_agent` does, and takes the same options.

    It counts the system prompt and the tools of each request, so list it after any middleware
    that changes them.
    """

    state_schema = State

    def __init__(
        self,
        max_input_tokens: int | None = None,
        *,
        summarizer: Model | None = None,
        embeddings: Embeddings | None = None,
        cache_breakpoints: bool = True,
        **options: Unpack[Options],
    ) -> None:
        check(options)
        self._size, self._arguments = max_input_tokens, arguments(options, "budget")
        self._cache_breakpoints = cache_breakpoints
        size = UNKNOWN_WINDOW if max_input_tokens is None else max_input_tokens
        self._base = Budget(size, **self._arguments)
        self.tools = own_tools(self._base, embeddings, options)
        self._pipeline = Pipeline(self._base, summarizer, embeddings, options)
        self._pipeline.be_known_by(self.tools[0])
        self._last: tuple[list[Any], Budget] = ([], self._base)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        return run(self._flow(request, handler))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        flow = self._flow(request, handler)
        return await arun(off_loop(flow) if self._base.counter.may_block else flow)

    def _budget(self, request: ModelRequest[Any]) -> Budget:
        key = [request.model, request.system_message, request.response_format, *request.tools]
        last, budget = self._last
        if key == last:
            return budget
        check_stateless(request.model)
        if key[:1] != last[:1] and self._size is None:
            budget = Budget(model=request.model, **self._arguments)
        # Our tools are offered only if the agent runs tools, as a plain chat has no use for them.
        ours = set(map(id, self.tools))
        theirs = [tool for tool in request.tools if id(tool) not in ours]
        tools = theirs if all(isinstance(tool, dict) for tool in theirs) else request.tools
        budget = budget.carrying(request.system_message, tools, request.model)
        budget.reply_schema = _schema_of(request.response_format)
        self._last = key, budget
        return budget

    def _flow(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> Flow[ExtendedModelResponse[Any]]:
        budget, config = self._budget(request), get_config()
        if request.model_settings:
            check_stateless(request.model.bind(**request.model_settings))

        def send(window: Window) -> Request:
            marks = self._cache_breakpoints and "cache_control" not in request.model_settings
            prompt: list[Any] = breakpoints.request(window, request.model, marks)
            managed = request.override(
                system_message=prompt.pop(0) if budget.system_prompt else None,
                messages=prompt,
                tools=window.tools(),
            )
            return Request(lambda: handler(managed), lambda: handler(managed))

        before = window_of(request.messages, read_plan(request.state), budget)
        edited = yield from self._pipeline.edit(before, config)
        response, unfinished, window = yield from call_model(edited, send)
        if unfinished:
            response = replace(response, result=[*unfinished, *response.result])
        return ExtendedModelResponse(response, Command(update=patch(before, window)))


def _schema_of(strategy: Any) -> str:
    """The schemas that `response_format` adds to a request, whichever way they are sent."""
    if strategy is None:
        return ""
    return as_json([spec.json_schema for spec in ToolStrategy(strategy.schema).schema_specs])
