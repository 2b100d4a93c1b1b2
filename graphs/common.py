"""What the graphs share: the choice of model, and options that Studio can edit."""

import os
from functools import lru_cache

from langchain.chat_models import init_chat_model
from langgraph_sdk.runtime import ServerRuntime

from lg_context.scripted import ScriptedModel

REAL_MODEL = init_chat_model(name) if (name := os.environ.get("LG_CONTEXT_MODEL")) else None
"""The model that LG_CONTEXT_MODEL names as "provider:name". It also writes the summaries."""


def model_or(script):
    return REAL_MODEL or ScriptedModel(script=script)


def from_context(options_class, build):
    """A graph factory for the server, which builds the graph for each run's context."""
    build = lru_cache(maxsize=64)(build)

    def graph(runtime: ServerRuntime):
        run = runtime.execution_runtime  # None when the server only draws or reads the graph.
        return build(options_class.model_validate((run and run.context) or {}))

    return graph
