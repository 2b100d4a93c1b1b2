"""What LangChain's chat models say about themselves only under private names."""

from collections.abc import Collection, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel

from lg_context.recent import Recent
from lg_context.upstream import private

_clients = Recent[tuple[int, str], tuple[Any, Any, Any]](32)


def client_name(model: Any) -> str:
    """The model's client type, such as `anthropic-chat`, or "" if it is not a chat model."""
    return private(model, "_llm_type") if isinstance(model, BaseChatModel) else ""


def is_stream_handler(handler: Any) -> bool:
    """Whether a callback handler feeds a stream, as that of `astream_events` does."""
    return hasattr(handler, "tap_output_aiter")


def identifying_params(model: BaseChatModel) -> Mapping[str, Any]:
    return private(model, "_identifying_params")  # type: ignore[no-any-return]


def is_configurable(model: Any) -> bool:
    """Whether this is an `init_chat_model` that builds its client from each run's config."""
    return type(model).__name__ == "_ConfigurableModel"


def configurable(model: Any, config: Any, settings: Collection[str]) -> list[Any] | None:
    """The settings of a configurable `init_chat_model` under this config, or None for others."""
    if not is_configurable(model):
        return None
    defaults = private(model, "_default_config")
    chosen = defaults | private(model, "_model_params")(config)
    if private(model, "_configurable_fields") == "any":  # `chosen` then has the run's ids too.
        chosen = {name: value for name, value in chosen.items() if name in settings}
    return [defaults, chosen, private(model, "_queued_declarative_operations")]


def configured(model: Any, config: Any) -> Any:
    """The client that a configurable model builds for this config, kept as building is slow."""
    chosen = private(model, "_model_params")(config)
    key = id(model), repr(chosen)
    # Two secrets print alike, so the settings themselves are compared as well.
    if not (known := _clients.get(key)) or known[1] != chosen:
        _clients.put(key, known := (model, chosen, private(model, "_model")(config)))
    return known[2]


def with_own_profile(model: Any, copied_from: Any) -> Any:
    """`configurable_fields` copies the default's profile, even to a model of another name."""
    if model.profile != copied_from.profile:
        return model
    own = private(model, "_resolve_model_profile")()
    return model.model_copy(update={"profile": own}) if own else model
