"""The settings of a model that affect its replies, and so belong in the cache key."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import RunnableConfig, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable

from lg_context.upstream.models import client_name, configurable, identifying_params

_COMMON = """
    model model_name model_id base_url temperature top_p top_k seed stop max_tokens num_predict
    format response_format reasoning reasoning_effort thinking model_kwargs extra_body
"""
_SETTINGS = frozenset(_COMMON.split())
_TRANSPORT = ("timeout", "retries", "stream", "client", "proxy", "api_key", "profile")


def describe(model: Any, config: RunnableConfig) -> Any:
    """The model and its settings, as this run's config resolves them."""
    if isinstance(model, BaseChatModel):
        return [client_name(model), _settings(model)]
    if isinstance(model, RunnableBindingBase):
        inner = describe(model.bound, merge_configs(model.config, config))
        return [inner, model.kwargs] if model.kwargs else inner
    if isinstance(model, RunnableWithFallbacks):
        return [describe(each, config) for each in model.runnables]
    if isinstance(model, RunnableSequence):
        return [describe(step, config) for step in model.steps]
    if isinstance(model, DynamicRunnable):
        return describe(*model.prepare(config))
    if isinstance(model, BasePromptTemplate):
        return repr(model)
    if found := configurable(model, config, {*_SETTINGS, "model_provider"}):
        return found
    raise TypeError(
        f"The cache cannot tell which model and settings a {type(model).__name__} stands for. "
        "Give it the chat model that your model node calls."
    )


def _settings(model: BaseChatModel) -> dict[str, Any]:
    """The model's settings, from its fields too, as many omit some from `_identifying_params`.

    If it is not serializable, only `_SETTINGS` are read, since other fields may be counters.
    """
    whole = model.is_lc_serializable()
    fields = {
        name: getattr(model, name)
        for name, field in type(model).model_fields.items()
        if name in _SETTINGS or (whole and not field.exclude)
    }
    return {
        name: value
        for name, value in (fields | dict(identifying_params(model))).items()
        if value is not None and not any(word in name for word in _TRANSPORT)
    }
