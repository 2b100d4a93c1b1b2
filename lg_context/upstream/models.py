"""What LangChain's chat models say about themselves only under private names."""

from collections.abc import Collection, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel

from lg_context.upstream import private


def client_name(model: Any) -> str:
    """The kind of client that a chat model is, such as `anthropic-chat`, or empty if it is none."""
    return private(model, "_llm_type") if isinstance(model, BaseChatModel) else ""


def identifying_params(model: BaseChatModel) -> Mapping[str, Any]:
    return private(model, "_identifying_params")  # type: ignore[no-any-return]


def configurable(model: Any, config: Any, settings: Collection[str]) -> list[Any] | None:
    """For a model whose settings a run's config may choose, all that decides its replies."""
    if type(model).__name__ != "_ConfigurableModel":
        return None
    defaults = private(model, "_default_config")
    chosen = defaults | private(model, "_model_params")(config)
    if private(model, "_configurable_fields") == "any":  # The run's ids are then among them.
        chosen = {name: value for name, value in chosen.items() if name in settings}
    return [defaults, chosen, private(model, "_queued_declarative_operations")]
