"""How `create_agent` chains its middleware, and how it chooses a format for structured replies."""

from collections.abc import Callable
from importlib import import_module
from types import CellType, FunctionType
from typing import Any

from lg_context.upstream import UpstreamError, private

FACTORY = "langchain.agents.factory"
Handler = Callable[[Any], Any]


def has_middleware(handler: Handler) -> bool:
    """Whether other middleware will run between this handler and the model."""
    is_theirs = isinstance(handler, FunctionType) and handler.__module__ == FACTORY
    return is_theirs and handler.__name__ not in ("_execute_model_sync", "_execute_model_async")


def around_the_model(handler: Any, wrap: Callable[[Handler], Handler]) -> Handler:
    """`handler`, in which the call of the model is wrapped, inside all the middleware still to run.

    LangChain offers no way to do this. Its handler is a closure over `inner`, the remaining
    middleware, and `handler`, which calls the model, so we make a copy with another `handler`.
    """
    if not has_middleware(handler):
        return wrap(handler)
    cells = dict(zip(handler.__code__.co_freevars, handler.__closure__ or (), strict=True))
    if not {"inner", "handler"} <= cells.keys():
        raise UpstreamError("the closure in which create_agent chains its middleware")
    cells["handler"] = CellType(wrap(cells["handler"].cell_contents))
    return FunctionType(handler.__code__, handler.__globals__, closure=tuple(cells.values()))


def formats_natively(model: Any, tools: list[Any]) -> bool:
    """Whether `create_agent` would ask this model for a structured reply without a tool."""
    return bool(private(import_module(FACTORY), "_supports_provider_strategy")(model, tools))


def error_for_model(error: Exception, strategy: Any) -> str | None:
    """What a strategy's `handle_errors` tells the model, or None if the error is to be raised."""
    retries, text = private(import_module(FACTORY), "_handle_structured_output_error")(
        error, strategy
    )
    return text if retries else None
