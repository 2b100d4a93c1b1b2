"""Context management for LangGraph agents."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lg_context.agent import build_agent as build_agent
    from lg_context.cache import ResponseCache as ResponseCache
    from lg_context.checkpoint import PurgingCheckpointer as PurgingCheckpointer
    from lg_context.embeddings import LocalEmbeddings as LocalEmbeddings
    from lg_context.middleware import ContextMiddleware as ContextMiddleware
    from lg_context.nodes.cache import CacheLookup as CacheLookup
    from lg_context.nodes.cache import CacheStore as CacheStore
    from lg_context.nodes.clear import ClearToolResults as ClearToolResults
    from lg_context.nodes.forget import Forget as Forget
    from lg_context.nodes.model import CallModel as CallModel
    from lg_context.nodes.model import model_input as model_input
    from lg_context.nodes.read_result import read_result_tool as read_result_tool
    from lg_context.nodes.recall import Recall as Recall
    from lg_context.nodes.recall import recall_tool as recall_tool
    from lg_context.nodes.select_tools import SelectTools as SelectTools
    from lg_context.nodes.select_tools import find_tools_tool as find_tools_tool
    from lg_context.nodes.summarize import Summarize as Summarize
    from lg_context.nodes.trim import Trim as Trim
    from lg_context.window.budget import Budget as Budget
    from lg_context.window.budget import BudgetError as BudgetError
    from lg_context.window.plan import ContextState as ContextState
    from lg_context.window.usage import Prices as Prices
    from lg_context.window.usage import Usage as Usage

# Each name is imported when it is first used: some need an extra, and none should cost all users.
_MODULES = {
    "Budget": "window.budget",
    "BudgetError": "window.budget",
    "CacheLookup": "nodes.cache",
    "CacheStore": "nodes.cache",
    "CallModel": "nodes.model",
    "ClearToolResults": "nodes.clear",
    "ContextMiddleware": "middleware",
    "ContextState": "window.plan",
    "Forget": "nodes.forget",
    "LocalEmbeddings": "embeddings",
    "Prices": "window.usage",
    "PurgingCheckpointer": "checkpoint",
    "Recall": "nodes.recall",
    "ResponseCache": "cache",
    "SelectTools": "nodes.select_tools",
    "Summarize": "nodes.summarize",
    "Trim": "nodes.trim",
    "Usage": "window.usage",
    "build_agent": "agent",
    "find_tools_tool": "nodes.select_tools",
    "model_input": "nodes.model",
    "read_result_tool": "nodes.read_result",
    "recall_tool": "nodes.recall",
}

if not TYPE_CHECKING:
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
