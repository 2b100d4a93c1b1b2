"""Logic that does I/O is written once, as a generator of requests; `run` and `arun` drive it."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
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


def within(seconds: float, request: Request) -> Request:
    """The same request, which raises `TimeoutError` if it takes longer."""

    def do() -> Any:
        future: Future[Any] = Future()

        def work() -> None:
            try:
                future.set_result(request.do())
            except BaseException as error:
                future.set_exception(error)

        # A daemon and not a pool's thread, which a hung call would keep alive at exit.
        threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
        return future.result(seconds)

    return Request(do, lambda: asyncio.wait_for(request.ado(), seconds))


def off_loop(flow: Flow[T]) -> Flow[T]:
    """The same flow, with its own code between requests treated as blocking."""

    def advance(resume: Callable[[Any], Request], outcome: Any) -> Request | StopIteration:
        try:
            return resume(outcome)
        except StopIteration as stop:
            return stop

    step = yield blocking(advance, flow.send, None)
    while not isinstance(step, StopIteration):
        resume: Callable[[Any], Request]
        try:
            resume, outcome = flow.send, (yield step)
        except Exception as error:
            resume, outcome = flow.throw, error
        step = yield blocking(advance, resume, outcome)
    return step.value  # type: ignore[no-any-return]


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
