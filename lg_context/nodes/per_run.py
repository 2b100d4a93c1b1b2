"""What only a run can tell about a budget: which model gets the prompt, and its system prompt."""

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime

from lg_context.flow import Flow, Request
from lg_context.models import as_configured, is_function, load_model, setting, tool_name, varies
from lg_context.nodes.base import as_given
from lg_context.upstream.config import runtime_of
from lg_context.window.budget import Budget
from lg_context.window.options import system_message
from lg_context.window.own_tools import OWN_TOOLS

_named_model = lru_cache(32)(load_model)  # Building a client takes tens of milliseconds.


def budget_for(budget: Budget, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Budget]:
    """The budget of the next call, with a plain model and a plain system prompt."""
    if budget.model_varies:
        budget = budget.sized_for((yield from model_for(budget.model, state, config)))
        if bound := setting(budget.model, "tools"):  # The run has chosen its tools too.
            ours = (name for name in budget.tools if name in {*OWN_TOOLS, *budget.forced})
            theirs = {tool_name(schema): schema for schema in bound}
            chosen = theirs | {
                name: budget.tools[name] for name in (*theirs, *ours) if name in budget.tools
            }
            budget = budget.with_tools(list(chosen.values()))
    if make := budget.system_prompt_for:
        prompt = yield from asked(make, state, config)
        budget = budget.with_system_prompt(system_message(prompt))
    return budget


def model_for(given: Any, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Any]:
    if is_function(given):
        given = yield from asked(given, state, config)
        given = _named_model(given) if isinstance(given, str) else load_model(given)
    return as_configured(given, config) if varies(given) else given


def asked(function: Any, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Any]:
    """What a function of the user's answers, be it sync or async."""
    answer = function(as_given(state), runtime_of(config) or Runtime())
    if not inspect.iscoroutine(answer):
        return answer
    return (yield Request(_refusing(answer, function), lambda: answer))


def _refusing(coroutine: Any, function: Any) -> Callable[[], None]:
    def refuse() -> None:
        coroutine.close()
        raise TypeError(
            f"{getattr(function, '__name__', 'A function')} is async, and this call is not. Run "
            "the graph with ainvoke or astream, or for model_input, make the function a plain one."
        )

    return refuse
