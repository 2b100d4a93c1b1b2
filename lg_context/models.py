"""Chat models as users give them: objects, bound or not, or `"provider:name"` strings."""

from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM

from lg_context.extras import require
from lg_context.upstream.models import is_stream_handler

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


def with_tools(model: Any, tools: list[Any]) -> Runnable[Any, Any]:
    """The model with just these tools. `bind_tools` alone would lose its wrappers' settings."""
    fields = getattr(model, "__dict__", {})
    if "fallbacks" in fields:
        first, *rest = (with_tools(each, tools) for each in (model.runnable, *model.fallbacks))
        return model.model_copy(update={"runnable": first, "fallbacks": rest})  # type: ignore[no-any-return]
    if "alternatives" in fields:
        others = {
            key: with_tools(each, tools) if isinstance(each, Runnable) else _later(each, tools)
            for key, each in model.alternatives.items()
        }
        update = {"default": with_tools(model.default, tools), "alternatives": others}
        return model.model_copy(update=update)  # type: ignore[no-any-return]
    if "default" in fields:  # Its fields are chosen for each run, and the client stays the same.
        bound = getattr(model.default.bind_tools(tools), "kwargs", {})
        return RunnableBinding(bound=model, kwargs=bound)
    if "bound" not in fields:
        return model.bind_tools(tools)  # type: ignore[no-any-return]
    inner, kwargs = with_tools(model.bound, tools), dict(model.kwargs)
    # A tool that was bound before keeps the schema that it had, such as a strict one.
    earlier = {_tool_name(schema): schema for schema in kwargs.pop("tools", ())}
    if earlier and (schemas := setting(inner, "tools")):
        kwargs["tools"] = [earlier.get(_tool_name(schema), schema) for schema in schemas]
    return model.model_copy(update={"bound": inner, "kwargs": kwargs})  # type: ignore[no-any-return]


def _later(make: Callable[[], Any], tools: list[Any]) -> Callable[[], Any]:
    return lambda: with_tools(make(), tools)


def _tool_name(schema: Any) -> Any:
    """The name in a tool's schema, in any provider's form, or else something just as distinct."""
    if not isinstance(schema, Mapping):
        return getattr(schema, "name", id(schema))
    named = schema.get("function") or schema.get("toolSpec") or schema
    return named.get("name") or repr(schema)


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


def unstreamed(config: RunnableConfig) -> RunnableConfig:
    """A config for a call of our own, which is traced but reaches no stream that a UI shows."""
    quiet = merge_configs(config, {"tags": [TAG_NOSTREAM]})
    # `astream_events` ignores that tag, so its handler is taken off.
    if isinstance(manager := quiet.get("callbacks"), BaseCallbackManager):
        quiet["callbacks"] = manager = manager.copy()
        for handler in list(filter(is_stream_handler, manager.handlers)):
            manager.remove_handler(handler)
    return quiet


def is_same_model(first: Any, second: Any) -> bool:
    """Whether both call one model through one kind of client, and so share its prompt cache."""
    one, other = layers(first)[-1], layers(second)[-1]
    if isinstance(other, str):
        return name_of(one) in (other, other.partition(":")[2] or other)
    return one is other or (type(one) is type(other) and name_of(one) == name_of(other) != "")
