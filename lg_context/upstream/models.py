"""What LangChain's chat models say about themselves only under private names."""

from collections.abc import Collection, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel

from lg_context.upstream import private


def client_name(model: Any) -> str:
    """The model's client type, such as `anthropic-chat`, or "" if it is not a chat model."""
    return private(model, "_llm_type") if isinstance(model, BaseChatModel) else ""


def is_stream_handler(handler: Any) -> bool:
    """Whether a callback handler feeds a stream, as that of `astream_events` does."""
    return hasattr(handler, "tap_output_aiter")


def identifying_params(model: BaseChatModel) -> Mapping[str, Any]:
    return private(model, "_identifying_params")  # type: ignore[no-any-return]


def configurable(model: Any, config: Any, settings: Collection[str]) -> list[Any] | None:
    """The settings of a configurable `init_chat_model` under this config, or None for others."""
    if type(model).__name__ != "_ConfigurableModel":
        return None
    defaults = private(model, "_default_config")
    chosen = defaults | private(model, "_model_params")(config)
    if private(model, "_configurable_fields") == "any":  # `chosen` then has the run's ids too.
        chosen = {name: value for name, value in chosen.items() if name in settings}
    return [defaults, chosen, private(model, "_queued_declarative_operations")]
