"""Logic that does I/O is written once, as a generator of requests; `run` and `arun` drive it."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable, Generator, Sequence
from concurrent.futures import Future, wait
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


def started(work: Callable[[], T]) -> Future[T]:
    """Do the work on a thread of its own. A pool's thread would keep the program from exiting."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def finish() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[finish], daemon=True).start()
    return future


def within(seconds: float, request: Request) -> Request:
    """The same request, which raises `TimeoutError` if it takes longer."""
    return Request(
        lambda: started(request.do).result(seconds),
        lambda: asyncio.wait_for(request.ado(), seconds),
    )


def together(flows: Sequence[Flow[Any]]) -> Request:
    """Request the results of these flows, which run side by side."""
    return Request(
        lambda: [future.result() for future in [started(partial(run, flow)) for flow in flows]],
        lambda: asyncio.gather(*map(arun, flows)),
    )


def waiting(future: Future[Any], seconds: float | None) -> Request:
    """Request a pause until the future is done, or the time is up. The work goes on regardless."""
    return Request(
        lambda: wait([future], seconds),
        lambda: asyncio.wait([asyncio.wrap_future(future)], timeout=seconds),
    )


async def _running_loop() -> asyncio.AbstractEventLoop:
    return asyncio.get_running_loop()


CALLERS_LOOP = Request(lambda: None, _running_loop)
"""Requests the event loop that drives the flow, or None if it runs sync."""


def off_loop(flow: Flow[T]) -> Flow[T]:
    """The same flow, with its own code between requests treated as blocking."""
    is_done, step = yield blocking(_advance, flow.send, None)
    while not is_done:
        resume: Callable[[Any], Request]
        try:
            resume, outcome = flow.send, (yield step)
        except Exception as error:
            resume, outcome = flow.throw, error
        is_done, step = yield blocking(_advance, resume, outcome)
    return step  # type: ignore[no-any-return]


def _advance(resume: Callable[[Any], Request], outcome: Any) -> tuple[bool, Any]:
    """Whether the flow has ended, and its result or else its next request."""
    try:
        return False, resume(outcome)
    except StopIteration as stop:
        return True, stop.value


async def arun(flow: Flow[T], *, is_async: bool = True) -> T:
    resume: Callable[[Any], Request]
    is_done, step = _advance(flow.send, None)
    while not is_done:
        try:
            resume, outcome = flow.send, await step.ado() if is_async else step.do()
        except BaseException as error:  # Interrupts and cancellation too, so a flow can clean up.
            resume, outcome = flow.throw, error
        is_done, step = _advance(resume, outcome)
    return step  # type: ignore[no-any-return]


def run(flow: Flow[T]) -> T:
    """With nothing to await, `arun` ends at its first step and so needs no event loop."""
    return _advance(arun(flow, is_async=False).send, None)[1]  # type: ignore[no-any-return]
