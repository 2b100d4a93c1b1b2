"""What LangChain's chat models say about themselves only under private names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel

from lg_context.upstream import private


def client_name(model: Any) -> str:
    """The kind of client that a chat model is, such as `anthropic-chat`, or empty if it is none."""
    return private(model, "_llm_type") if isinstance(model, BaseChatModel) else ""


def identifying_params(model: BaseChatModel) -> Mapping[str, Any]:
    return private(model, "_identifying_params")  # type: ignore[no-any-return]


class Configurable(NamedTuple):
    """What `init_chat_model` makes when a run's config may choose the model."""

    defaults: dict[str, Any]
    chosen: dict[str, Any]
    takes_any_field: bool
    operations: Any
    """The calls, such as `bind_tools`, that it repeats on the model once that is chosen."""


def configurable(model: Any, config: Any) -> Configurable | None:
    if type(model).__name__ != "_ConfigurableModel":
        return None
    return Configurable(
        private(model, "_default_config"),
        private(model, "_model_params")(config),
        private(model, "_configurable_fields") == "any",
        private(model, "_queued_declarative_operations"),
    )
