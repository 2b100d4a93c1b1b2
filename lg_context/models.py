"""Chat models as users give them: objects, bound or not, or `"provider:name"` strings."""

from collections.abc import Mapping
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


def layers(model: Any) -> list[Any]:
    """The wrappers that `bind`, `with_retry` and `with_fallbacks` add, and then the model."""
    fields = getattr(model, "__dict__", {})
    inner = fields.get("bound") or fields.get("runnable")
    return [model] if inner is None else [model, *layers(inner)]


def with_fallbacks(model: Any) -> list[Any]:
    """The model, and every model that it falls back on."""
    fallbacks = (getattr(layer, "__dict__", {}).get("fallbacks", ()) for layer in layers(model))
    return [model, *(each for some in fallbacks for one in some for each in with_fallbacks(one))]


def setting(model: Any, name: str) -> Any:
    """A model's setting: the value that was bound last, or else the model's own."""
    *wrappers, own = layers(model)
    bound = (layer.kwargs for layer in wrappers if isinstance(layer, RunnableBinding))
    return next((kwargs[name] for kwargs in bound if name in kwargs), getattr(own, name, None))


def parameter(model: Any, name: str) -> Any:
    """A request's parameter, in any of the places where clients take one."""
    extras = (setting(model, place) for place in ("model_kwargs", "extra_body"))
    given = (extra.get(name) for extra in extras if isinstance(extra, Mapping))
    return setting(model, name) or next(filter(None, given), None)


def name_of(model: Any) -> str:
    names = (setting(model, name) for name in ("base_model_id", "model_id", "model_name", "model"))
    return str(next(filter(None, names), ""))


def is_same_model(first: Any, second: Any) -> bool:
    """Whether both call one model through one kind of client, and so share its prompt cache."""
    one, other = layers(first)[-1], layers(second)[-1]
    if isinstance(other, str):
        return name_of(one) in (other, other.partition(":")[2] or other)
    return one is other or (type(one) is type(other) and name_of(one) == name_of(other) != "")
