"""Chat models as users give them: objects, bound or not, or `"provider:name"` strings."""

from typing import Any

from langchain_core.runnables import Runnable, RunnableBinding

from lg_context.extras import require

Model = Runnable[Any, Any] | str


def load_model(model: Model) -> Runnable[Any, Any]:
    if isinstance(model, str):
        model = require("langchain.chat_models", "langchain").init_chat_model(model)
    if not isinstance(model, Runnable):
        raise TypeError(
            f'Expected a LangChain chat model or a "provider:name" string, '
            f"not {type(model).__name__}."
        )
    return model


def setting(model: Any, name: str) -> Any:
    """A model's setting, looked up through `bind`, `with_retry` and `with_fallbacks`."""
    while model is not None:
        fields = getattr(model, "__dict__", {})
        if isinstance(model, RunnableBinding) and name in model.kwargs:
            return model.kwargs[name]
        inner = fields.get("bound") or fields.get("runnable")
        if inner is None:
            return getattr(model, name, None)
        model = inner
    return None
