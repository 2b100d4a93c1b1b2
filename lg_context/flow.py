"""Logic that does I/O is written once, as a generator of requests; `run` and `arun` drive it."""

import asyncio
from collections.abc import Awaitable, Callable, Generator
from functools import partial
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Request(NamedTuple):
    """One piece of I/O in both forms. The flow is sent its result, or thrown its error."""

    do: Callable[[], Any]
    ado: Callable[[], Awaitable[Any]]


Flow = Generator[Request, Any, T]


def call(target: Any, method: str, /, *args: Any, **kwargs: Any) -> Request:
    """Request `target.method(...)`, whose async form is `target.amethod(...)`."""
    return Request(
        lambda: getattr(target, method)(*args, **kwargs),
        lambda: getattr(target, "a" + method)(*args, **kwargs),
    )


def blocking(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Request:
    """Request a call that has no async form; `arun` keeps it off the event loop."""
    bound = partial(function, *args, **kwargs)
    return Request(bound, partial(asyncio.to_thread, bound))


def run(flow: Flow[T]) -> T:
    resume: Callable[[Any], Request] = flow.send
    outcome: Any = None
    while True:
        try:
            request = resume(outcome)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            resume, outcome = flow.send, request.do()
        except BaseException as error:  # Interrupts too, so that a flow can roll back.
            resume, outcome = flow.throw, error


async def arun(flow: Flow[T]) -> T:
    resume: Callable[[Any], Request] = flow.send
    outcome: Any = None
    while True:
        try:
            request = resume(outcome)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            resume, outcome = flow.send, await request.ado()
        except BaseException as error:  # Cancellation too, so that a flow can roll back.
            resume, outcome = flow.throw, error
