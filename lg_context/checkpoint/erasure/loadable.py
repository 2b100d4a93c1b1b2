"""Making sure that a redaction leaves a state that the application's classes still accept."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from lg_context.checkpoint.codec import objects
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.decoder import Decoder
from lg_context.checkpoint.codec.references import Manifest, Ref
from lg_context.checkpoint.erasure.purge import Redaction
from lg_context.checkpoint.items import PACKED
from lg_context.checkpoint.thread import Thread
from lg_context.messages.fields import is_message
from lg_context.provenance import UnloadableError
from lg_context.upstream.channels import is_internal
from lg_context.values import is_valid, walk

StateClasses = Callable[[], Mapping[type, Collection[str]]]


@contextmanager
def checked(thread: Thread, redaction: Redaction, classes: StateClasses) -> Iterator[None]:
    """Raise if the redaction, applied inside this block, makes a valid object fail to load.

    LangGraph would turn such an object into a plain dict, or fail on every later turn.
    """
    numbers = {item.number for item in redaction.values}
    values: dict[int, Ref] = {}
    states: dict[int, Manifest] = {}
    for saved, manifest in redaction.history.values() if numbers else ():
        written = [(channel, ref) for _, channel, ref in fmt.refs_of(saved)]
        for channel, ref in [*manifest.values.items(), *written]:
            if not (head := fmt.head_of(ref)):
                continue
            if head in numbers and not is_internal(channel) and ref == manifest.values.get(channel):
                states[head] = manifest
            if head in numbers or (fmt.holes_of(ref) and thread.load([head])[0].kind == PACKED):
                values[head] = ref
    schemas = classes() if states else {}

    def accepted() -> Counter[str]:
        decoder = Decoder(thread)
        loaded = [part for ref in values.values() for part in walk(decoder.decode(ref))]
        for manifest in states.values() if schemas else ():
            state = decoder.checkpoint(manifest)["channel_values"]
            for schema, fields in schemas.items():
                with suppress(Exception):
                    loaded.append(schema(**{name: state[name] for name in fields if name in state}))
        return Counter(type(part).__name__ for part in loaded if _is_valid_object(part))

    before = accepted()
    yield
    if refusing := before - accepted():
        raise UnloadableError(
            f"With the text redacted, {', '.join(sorted(refusing))} would refuse a value in this "
            "thread's state, so nothing was erased. Purge the messages by id. Or give the field "
            "another value with update_state(), prune() the thread, and purge the text again."
        )


def _is_valid_object(value: Any) -> bool:
    return not (objects.is_container(value) or is_message(value)) and is_valid(value)
