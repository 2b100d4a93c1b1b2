"""The checkpointer's `redact=`: taking the matches out of each thing before it is stored.

The run goes on with what it holds. Its reasoning and its summaries may repeat a match in a form
that no search finds, so those are not stored either.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import get_checkpoint_metadata

from lg_context.checkpoint.codec.messages import key_for, key_of
from lg_context.checkpoint.codec.verbatim import verbatim
from lg_context.checkpoint.erasure.runs import Run
from lg_context.checkpoint.items import PACKED
from lg_context.checkpoint.thread import Thread
from lg_context.messages.fields import is_message, role
from lg_context.messages.labels import redacted_label
from lg_context.messages.screen import Screen
from lg_context.provenance import PLAN, Derived, UnloadableError, without_records
from lg_context.upstream.channels import BOOKKEEPING
from lg_context.values import is_valid, walk


def of_message(thread: Thread, run: Run | None, message: Any) -> Any:
    if (screen := thread.options.screen) is None:
        return message
    redact = partial(screen.message, is_exposed=bool(run and run.screened))
    is_plain = screen.passes(message) or type(message) in (str, tuple)
    if (new := redact(message) if is_plain else _as_stored(thread, message, redact)) is message:
        return message
    if run and role(message) != "ai":
        run.screened.add(key_of(message))
    return new


def of_value(thread: Thread, channel: str, kind: str, value: Any) -> Any:
    """A value that has its messages and derived records cut out. The plan then holds only ids."""
    if (screen := thread.options.screen) is None or channel == PLAN or screen.passes(value):
        return value
    if (new := screen(value) if kind == PACKED else _as_stored(thread, value, screen)) is value:
        return value
    if all(map(is_valid, walk(value))) and not all(map(is_valid, walk(new))):
        raise UnloadableError(
            f"With redact= applied, a value of {channel!r} would no longer fit its class, so this "
            "step was not saved. Let the field take any string, or keep it out of the state."
        )
    return new


def withholds(thread: Thread, run: Run | None, record: Derived) -> bool:
    """Whether a derived record is stored as erased, to be made again from the redacted messages."""
    if (screen := thread.options.screen) is None:
        return False
    is_exposed = (
        run and run.screened and not run.screened.isdisjoint(map(key_for, record["sources"]))
    )
    if not record["text"]:
        # Vectors cannot be searched, so each of their messages must have passed the screen already.
        keys = set(map(key_for, record["sources"]))
        return bool(is_exposed or keys - {item.key for item in thread.with_keys(keys)})
    return bool(is_exposed) or not screen.passes(record["text"])


def of_metadata(screen: Screen, config: RunnableConfig, metadata: Any) -> Mapping[str, Any]:
    merged = get_checkpoint_metadata(config, metadata).items()
    return {
        key: value if key in BOOKKEEPING else redacted_label(key, value, screen)
        for key, value in merged
    }


def for_stock(thread: Thread, run: Run | None, values: Iterable[tuple[str, Any]]) -> list[Any]:
    """The values of channels for the stock format, which stores each of them whole."""
    if (screen := thread.options.screen) is None:
        return list(values)

    def one(channel: str, value: Any) -> Any:
        if type(value) is list and all(map(is_message, value)):
            new = screen.chat(value)
            if run and new is not value:
                pairs = zip(value, new, strict=True)
                run.screened.update(key_of(a) for a, b in pairs if a is not b and role(a) != "ai")
            # A write holds a reply without the messages before it.
            return [of_message(thread, run, m) for m in new] if len(new) == 1 else new
        if channel == PLAN:
            return without_records(value, partial(withholds, thread, run))
        return of_value(thread, channel, "", value)

    return [(channel, one(channel, value)) for channel, value in values]


def _as_stored(thread: Thread, value: Any, redact: Callable[[Any], Any]) -> Any:
    """Redact a value in its stored form, which alone shows the text of an exception or a path."""
    exact = verbatim(thread.serde)
    stored = exact.loads_typed(thread.serde.dumps_typed(value))
    return (
        value
        if (new := redact(stored)) is stored
        else thread.serde.loads_typed(exact.dumps_typed(new))
    )
