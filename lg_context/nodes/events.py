"""The one kind of event, and the three places where it goes. No event holds message text."""

import logging
import sys
from collections.abc import Mapping
from typing import Any

from langgraph.config import get_config, get_stream_writer

from lg_context.nodes.base import thread_id_of

logger = logging.getLogger("lg_context")


def report(node: str, action: str, *, level: int = logging.INFO, **figures: Any) -> None:
    """Send an event to LangGraph's custom stream, to the log and to OpenTelemetry."""
    event, thread_id = {"node": node, "action": action, **figures}, None
    try:
        thread_id, write = thread_id_of(get_config()), get_stream_writer()
    except (RuntimeError, KeyError):  # Called outside a graph.
        pass
    else:
        write({"lg_context": event})
    fields = {"thread_id": thread_id, "lg_context": event}
    logger.log(level, "%s: %s %s", node, action, figures, extra=fields)
    # An application that collects spans has imported this, and any other is spared the import.
    if trace := sys.modules.get("opentelemetry.trace"):
        span = trace.get_tracer("lg_context").start_span(f"lg_context.{node}.{action}")
        if span.is_recording():
            span.set_attributes(_attributes("lg_context", event | {"thread_id": thread_id}))
            span.set_attributes(_attributes("gen_ai.conversation.id", thread_id))
        span.end()


def _attributes(name: str, value: Any) -> dict[str, Any]:
    """Nested figures under dotted names, since a span's attributes are flat."""
    if isinstance(value, Mapping):
        return {k: v for key in value for k, v in _attributes(f"{name}.{key}", value[key]).items()}
    return {} if value is None else {name: value}
