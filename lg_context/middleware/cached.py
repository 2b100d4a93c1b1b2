"""The two cache nodes, run around one call of the agent's model."""

from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware.types import ModelRequest, ModelResponse
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from lg_context.cache import ResponseCache
from lg_context.flow import Flow
from lg_context.messages.kinds import is_request
from lg_context.nodes.cache import CacheLookup, CacheStore
from lg_context.window.budget import Budget


def cached(
    cache: ResponseCache,
    request: ModelRequest[Any],
    messages: Sequence[BaseMessage],
    budget: Budget,
    config: RunnableConfig,
    answer: Flow[ModelResponse[Any]],
) -> Flow[ModelResponse[Any]]:
    """The stored reply to the messages, or else the result of `answer`, which is then stored."""
    # A stored reply has no parsed form, and a question that other middleware added has no place in
    # the thread by which its entry could be erased.
    stored = request.state["messages"]
    is_question = messages and stored and is_request(messages[-1])
    if request.response_format or not is_question or messages[-1].id != stored[-1].id:
        return (yield from answer)
    keyed = [
        *map(dict, budget.schemas.values()),
        {**request.model_settings, "choice": request.tool_choice},
    ]
    lookup = CacheLookup(
        cache, request.model, tools=keyed, system_prompt=request.system_message, state_keys=()
    )
    lookup.screen, state = budget.screen, {**request.state, "messages": list(messages)}
    if hit := (yield from lookup.flow(state, config)):
        return ModelResponse(hit["messages"])
    response = yield from answer
    yield from CacheStore(lookup).flow(state | {"messages": [*messages, *response.result]}, config)
    return response
