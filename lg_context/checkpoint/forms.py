"""Decorators that give a checkpointer's method, written once, its sync and its async form."""

from collections.abc import Callable, Coroutine
from functools import partial, wraps
from inspect import unwrap
from typing import Any, Concatenate, ParamSpec

from lg_context.checkpoint.backends.base import T
from lg_context.checkpoint.operations import Operations
from lg_context.flow import Flow, arun, run

P = ParamSpec("P")


def operation(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], T]:
    """Make a blocking method run on the OS thread that the database's connection requires."""

    @wraps(method)
    def blocking(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        engine: Operations = self.engine
        return engine.database.call(partial(method, self, *args, **kwargs))

    return blocking


def off_loop(
    blocking: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """The async form of an `operation`."""
    method: Callable[..., T] = unwrap(blocking)

    @wraps(method)
    async def waiting(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        engine: Operations = self.engine
        return await engine.database.acall(partial(method, self, *args, **kwargs))

    return waiting


def blocking_form(
    flow: Callable[Concatenate[Any, P], Flow[T]],
) -> Callable[Concatenate[Any, P], T]:
    """A method made of several operations, between which others may use the database."""

    @wraps(flow)
    def blocking(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(flow(self, *args, **kwargs))

    return blocking


def async_form(
    blocking: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    flow: Callable[..., Flow[T]] = unwrap(blocking)

    @wraps(flow)
    async def waiting(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await arun(flow(self, *args, **kwargs))

    return waiting
