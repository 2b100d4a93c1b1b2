"""Chat models as users give them: objects, bound or not, or `"provider:name"` strings."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable
from langgraph.constants import TAG_NOSTREAM
from pydantic import BaseModel

from lg_context.extras import require
from lg_context.upstream import models as upstream

T = TypeVar("T")
Model = Runnable[Any, Any] | str
ModelFor = Callable[[Any, Any], Any]
"""Chooses a model for each call, from the graph's state and its `Runtime`. It may be async."""
_EXTRA_PARAMETERS = ("model_kwargs", "extra_body", "additional_model_request_fields")


def is_function(given: Any) -> bool:
    # A message's `text` is a string that can also be called.
    return callable(given) and not isinstance(given, Runnable | type | str)


def per_run(name: str, given: T) -> T:
    """An option's value, which if it is a function must take the state and the runtime."""
    if is_function(given):
        try:
            inspect.signature(cast(ModelFor, given)).bind(None, None)
        except TypeError:
            raise TypeError(
                f"A function for {name} must take two arguments, as in lambda state, runtime: ..."
            ) from None
    return given


def load_model(model: Model) -> Runnable[Any, Any]:
    if isinstance(model, str):
        model = require("langchain.chat_models", "langchain").init_chat_model(model)
    if not isinstance(model, Runnable):
        raise TypeError(
            f'Expected a LangChain chat model or a "provider:name" string, '
            f"not {type(model).__name__}."
        )
    return model


def given_model(model: Model | ModelFor) -> Any:
    """The model, or else the function that will choose it."""
    return per_run("model", model) if is_function(model) else load_model(cast(Model, model))


def layers(model: Any) -> list[Any]:
    """The wrappers that `bind`, `with_retry` and `with_fallbacks` add, and then the model."""
    fields = getattr(model, "__dict__", {})
    inner = fields.get("bound") or fields.get("runnable")
    return [model] if inner is None else [model, *layers(inner)]


def with_fallbacks(model: Any) -> list[Any]:
    """The model, and every model that it falls back on."""
    fallbacks = (getattr(layer, "__dict__", {}).get("fallbacks", ()) for layer in layers(model))
    return [model, *(each for some in fallbacks for one in some for each in with_fallbacks(one))]


def map_fallbacks(model: Any, change: Callable[[Any], Any]) -> Any:
    """The model in the same wrappers, with `change` applied to each model that it falls back on."""
    fields = getattr(model, "__dict__", {})
    if "fallbacks" in fields:
        others = [change(map_fallbacks(each, change)) for each in model.fallbacks]
        first = map_fallbacks(model.runnable, change)
        return model.model_copy(update={"runnable": first, "fallbacks": others})
    if "bound" in fields and (inner := map_fallbacks(model.bound, change)) is not model.bound:
        return model.model_copy(update={"bound": inner})
    return model


def varies(model: Any) -> bool:
    """Whether only a run can tell which model this stands for."""
    return is_function(model) or any(
        isinstance(own := layers(each)[-1], DynamicRunnable) or upstream.is_configurable(own)
        for each in with_fallbacks(model)
    )


def as_configured(model: Any, config: RunnableConfig) -> Any:
    """The model in the same wrappers, with each choice made that a run's config makes."""
    fields = getattr(model, "__dict__", {})
    if isinstance(model, DynamicRunnable):
        chosen, config = model.prepare(config)
        if type(chosen) is type(model.default) and name_of(chosen) != name_of(model.default):
            chosen = upstream.with_own_profile(chosen, copied_from=model.default)
        return as_configured(chosen, config)
    if "fallbacks" in fields:
        first, *rest = (as_configured(each, config) for each in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": rest})
    if "bound" in fields:
        inner = as_configured(model.bound, merge_configs(model.config, config))
        return model.model_copy(update={"bound": inner})
    return upstream.configured(model, config) if upstream.is_configurable(model) else model


def with_tools(model: Any, tools: list[Any], **settings: Any) -> Runnable[Any, Any]:
    """The model with just these tools. `bind_tools` alone would lose its wrappers' settings."""
    fields = getattr(model, "__dict__", {})
    if "fallbacks" in fields:
        first, *rest = (with_tools(each, tools, **settings) for each in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": rest})  # type: ignore[no-any-return]
    if "bound" not in fields:
        if profile_of(model).get("tool_choice") is False:
            settings.pop("tool_choice", None)
        return model.bind_tools(tools, **settings)  # type: ignore[no-any-return]
    inner, kwargs = with_tools(model.bound, tools, **settings), dict(model.kwargs)
    # A tool that was bound before keeps the schema that it had, such as a strict one.
    earlier = {tool_name(schema): schema for schema in kwargs.pop("tools", ())}
    if earlier and (schemas := setting(inner, "tools")):
        kwargs["tools"] = [earlier.get(tool_name(schema), schema) for schema in schemas]
    return model.model_copy(update={"bound": inner, "kwargs": kwargs})  # type: ignore[no-any-return]


def tool_name(schema: Any) -> Any:
    """The name in a tool's schema, in any provider's form, or else something just as distinct."""
    if not isinstance(schema, Mapping):
        return getattr(schema, "name", id(schema))
    named = schema.get("function") or schema.get("toolSpec") or schema
    return named.get("name") or repr(schema)


def setting(model: Any, name: str) -> Any:
    """A model's setting: the value that was bound last, or else the model's own."""
    *wrappers, own = layers(model)
    bound = (layer.kwargs for layer in wrappers if isinstance(layer, RunnableBinding))
    # Pydantic is slow to say that a model lacks a field, and most settings are of other clients.
    may_have = not isinstance(own, BaseModel) or name in vars(own) or hasattr(type(own), name)
    value = getattr(own, name, None) if may_have or own.model_extra else None
    return next((kwargs[name] for kwargs in bound if name in kwargs), value)


def profile_of(model: Any) -> Mapping[str, Any]:
    """What LangChain's profile says of the model. It is empty if there is none."""
    return getattr(layers(model)[-1], "profile", None) or {}


def cache_policy(model: Any) -> Mapping[str, Any] | None:
    """The profile's ways of prompt caching: empty if it has none, and None if it does not say."""
    if (policy := profile_of(model).get("cache")) is None:
        return None
    ways = {way: (policy or {}).get(way) for way in ("implicit", "explicit")}
    return {
        way: {} if rules is True else rules for way, rules in ways.items() if rules or rules == {}
    }


def parameter(model: Any, name: str) -> Any:
    """A request's parameter, in any of the places where clients take one."""
    extras = (setting(model, place) for place in _EXTRA_PARAMETERS)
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
        for handler in list(filter(upstream.is_stream_handler, manager.handlers)):
            manager.remove_handler(handler)
    return quiet


def is_same_model(first: Any, second: Any) -> bool:
    """Whether both call one model through one kind of client, and so share its prompt cache."""
    one, other = layers(first)[-1], layers(second)[-1]
    if isinstance(other, str):
        return name_of(one) in (other, other.partition(":")[2] or other)
    return one is other or (type(one) is type(other) and name_of(one) == name_of(other) != "")
