"""`ContextMiddleware`: the pipeline, run around each call of the agent's model."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NotRequired, Unpack

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
)
from langchain_core.embeddings import Embeddings
from langgraph.config import get_config
from langgraph.types import Command

from lg_context.cache import ResponseCache
from lg_context.flow import Flow, Request, arun, off_loop, run
from lg_context.messages.screen import Screen
from lg_context.messages.targets import Targets
from lg_context.middleware.budgets import Budgets
from lg_context.middleware.cached import StoresReplies, cached
from lg_context.middleware.passed import as_passed
from lg_context.middleware.unsaved import unsaved
from lg_context.models import Model, as_configured, varies
from lg_context.nodes import subgraphs
from lg_context.nodes.base import Update, thread_id_of
from lg_context.nodes.cache import checked_cache
from lg_context.nodes.client import fitted, rendered
from lg_context.nodes.editor import patch, window_of
from lg_context.nodes.model import call_model
from lg_context.nodes.redact import Redact
from lg_context.pipeline import Options, Pipeline, arguments, check, own_tools
from lg_context.provenance import PLAN
from lg_context.upstream.middleware import Handler, around_the_model, has_middleware
from lg_context.window.budget import Budget
from lg_context.window.compaction.fit import fit
from lg_context.window.plan import merge, read_plan
from lg_context.window.providers.server_history import check_stateless
from lg_context.window.providers.tool_loading import to_bind, way_for
from lg_context.window.window import Window


class State(AgentState[Any]):
    lg_context: NotRequired[Annotated[dict[str, Any], PrivateStateAttr, merge]]


class ContextMiddleware(AgentMiddleware[State, Any]):
    """Manages each model call's window as `build_agent` does.

    With a summarizer, embeddings, a cache, `redact` or tools to select from, it acts after all
    other middleware wherever it is listed, so that it handles what they mask, filter or add.
    Otherwise it acts in its place.

    Args:
        max_input_tokens: By default, from the profile of each request's model.
        summarizer: A cheaper model for summaries. With none, they are a log.
        embeddings: Adds meaning to keywords, for recall and tool selection.
        cache: Answers repeated questions in place of the model.
        redact: What no model, summarizer, embedding or cache is sent, as for `Redact`.
        cache_breakpoints: Mark what to cache, for providers that cache nothing unasked.
        options: The nodes' options, as for `build_agent`.
    """

    state_schema = State

    def __init__(
        self,
        max_input_tokens: int | None = None,
        *,
        summarizer: Model | None = None,
        embeddings: Embeddings | None = None,
        cache: ResponseCache | None = None,
        redact: Targets | None = None,
        cache_breakpoints: bool = True,
        **options: Unpack[Options],
    ) -> None:
        check(options)
        self._cache = None if cache is None else checked_cache(cache)
        if cache is not None:  # `create_agent` looks for hooks on the class alone.
            self.__class__ = type(type(self).__name__, (type(self), StoresReplies), {})
        self._name, self._cache_breakpoints = type(self).__name__, cache_breakpoints
        # Each request brings its own model, so to the budget it is one that a function chooses.
        base = Budget(max_input_tokens, model=lambda *_: None, **arguments(options, "budget"))
        base.screen = Screen.of(redact)
        self._redact = Redact(base.screen) if base.screen else None
        self.tools = own_tools(base, embeddings, options)
        self._budgets, self._later_budgets = Budgets(base, self.tools), Budgets(base, ())
        self._first_budgets = Budgets(base, self.tools)
        self._counter, self._acts_last = (
            base.counter,
            any(each is not None for each in (summarizer, embeddings, cache, base.screen)),
        )
        self._pipeline = Pipeline(base, summarizer, embeddings, options)
        self._pipeline.be_known_by(self.tools[0])

    @property
    def name(self) -> str:
        return self._name

    def bind_backend(self, backend: Any) -> None:
        """deepagents calls this, and then lets middleware replace its own of the same name.

        That place comes before its skills, its memory and the user's middleware, so we act last.
        """
        self._name, self._acts_last = "SummarizationMiddleware", True

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        return run(self._step(request, handler, run))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        def drive(flow: Flow[Any]) -> Any:
            return arun(off_loop(flow) if self._counter.may_block else flow)

        return await arun(self._step(request, handler, drive))

    def _step(
        self, request: ModelRequest[Any], handler: Handler, drive: Callable[[Flow[Any]], Any]
    ) -> Flow[ExtendedModelResponse[Any]]:
        """Run the remaining middleware, which may call the model any number of times."""
        # Middleware that calls again was not content with the reply, so only the first is cached.
        update, caches = Update(), [self._cache]

        def managed(model: Handler, final: ModelRequest[Any]) -> Any:
            return drive(self._call(final, model, update, caches.pop() if caches else None))

        if self._acts_last or (has_middleware(handler) and self._hides_tools(request)):
            chain = partial(
                around_the_model(handler, lambda model: partial(managed, model)), request
            )
        else:
            chain = partial(managed, handler, request)
        response = yield Request(chain, chain)
        return ExtendedModelResponse(response, Command(update=update) if update else None)

    def _hides_tools(self, request: ModelRequest[Any]) -> bool:
        budget = self._first_budgets.of(request, _model_of(request))
        return self._pipeline.hides_tools(budget)

    def _call(
        self,
        request: ModelRequest[Any],
        handler: Handler,
        update: Update,
        cache: ResponseCache | None,
    ) -> Flow[ModelResponse[Any]]:
        """One managed call. It puts the change of the plan into `update`."""
        config, state, model = get_config(), request.state, _model_of(request)
        if request.model_settings:
            check_stateless(model.bind(**request.model_settings))
        budget = self._budgets.of(request, model)
        marks = self._cache_breakpoints and "cache_control" not in request.model_settings

        def send(window: Window) -> Request:
            # `create_agent` makes every tool strict for some structured replies.
            is_strict = bool(request.response_format or request.model_settings.get("strict"))
            way = way_for(window, model, is_strict=is_strict, is_last=not has_middleware(handler))
            prompt: list[Any] = rendered(window, model, way, marks)
            managed = request.override(
                model=fitted(model, window, way, marks),
                system_message=prompt.pop(0) if budget.system_prompt else None,
                messages=prompt,
                tools=list(to_bind(window, way).values()),
            )
            rest = handler
            if has_middleware(handler):
                rest = around_the_model(
                    handler, lambda last: lambda r: last(self._fitted(r, managed))
                )
            return Request(partial(rest, managed), partial(rest, managed))

        given: Sequence[Any] = request.messages
        kept: Sequence[Any] = state["messages"]
        edit = Update()
        if self._redact:
            is_untouched, kept = given == kept, self._redact.screen.chat(kept)
            given = kept if is_untouched else self._redact.screen.chat(given)
            if kept is not state["messages"]:
                edit = yield from self._redact.flow(state, config)
                # The reply is written in this same step, so only the changed messages may be.
                pairs = zip(kept, state["messages"], strict=True)
                edit["messages"] = [new for new, old in pairs if new is not old]
        messages, is_masked = as_passed(given, kept)

        def answer() -> Flow[ModelResponse[Any]]:
            stored = yield from subgraphs.resumed(read_plan(state), messages, config)
            before = window_of(messages, {**stored, **edit.pop(PLAN, {}).get("patch", {})}, budget)
            window = unsaved.carried_on(before)
            window = window.with_notes(masked=True) if is_masked else window
            # An outage must not cost the thread the history that only its fallback has no room for.
            if not (is_fallback := unsaved.is_falling_back(window)):
                window = yield from self._pipeline.edit(window, config)
            # If this step fails, or other middleware calls again, this work is not done twice.
            unsaved.keep(before, edited := window, thread_id_of(config))
            response, unfinished, window = yield from call_model(window, send)
            unsaved.succeeded(before)
            if is_fallback:
                window = edited.with_notes(usage=window.plan["usage"])
            update.update(edit | (yield from patch(state, before, window, config)))
            whole: ModelResponse[Any] = replace(response, result=[*unfinished, *response.result])
            return whole if unfinished else response

        if cache is None:
            return (yield from answer())
        response = yield from cached(cache, request, messages, budget, config, answer())
        if edit and not update:  # A hit leaves the window alone, but a redaction still holds.
            update.update(edit)
        return response

    def _fitted(self, final: ModelRequest[Any], sent: ModelRequest[Any]) -> ModelRequest[Any]:
        """The request trimmed once more, if later middleware made it too large for its model."""
        if final is sent:
            return final
        messages, _ = as_passed(final.messages, ())
        window = Window(messages, {}, self._later_budgets.of(final, final.model))
        smaller: Any = fit(window).prompt() if window.tokens > window.limit else None
        return final.override(messages=smaller) if smaller else final


def _model_of(request: ModelRequest[Any]) -> Any:
    return as_configured(request.model, get_config()) if varies(request.model) else request.model
