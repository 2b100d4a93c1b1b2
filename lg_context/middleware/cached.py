"""The two cache nodes, run around one call of the agent's model."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from langchain.agents.middleware.types import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.runtime import Runtime

from lg_context.cache import ResponseCache
from lg_context.cache.replies import stable_content
from lg_context.flow import Flow, arun, run
from lg_context.messages.kinds import is_request
from lg_context.nodes.cache import CacheLookup, CacheStore
from lg_context.window.budget import Budget

Storing = Callable[[BaseMessage], Flow[Any]]

_waiting: WeakKeyDictionary[Any, dict[str | None, Storing]] = WeakKeyDictionary()
"""For each run, by its stream writer, what stores each turn's reply. It is freed with the run."""


class StoresReplies(AgentMiddleware[Any, Any]):
    """Stores a turn's reply once the agent has ended, and so after other middleware's hooks.

    Each hook is a step of the graph, so only middleware that has a cache is given this class.
    """

    def after_agent(self, state: Any, runtime: Runtime[Any]) -> None:
        run(_store(state, runtime))

    async def aafter_agent(self, state: Any, runtime: Runtime[Any]) -> None:
        await arun(_store(state, runtime))


def _store(state: Any, runtime: Runtime[Any]) -> Flow[None]:
    question = next((m.id for m in reversed(state["messages"]) if is_request(m)), None)
    if storing := _waiting.get(runtime.stream_writer, {}).pop(question, None):
        yield from storing(state["messages"][-1])


def cached(
    cache: ResponseCache,
    request: ModelRequest[Any],
    messages: Sequence[BaseMessage],
    budget: Budget,
    config: RunnableConfig,
    answer: Flow[ModelResponse[Any]],
) -> Flow[ModelResponse[Any]]:
    """The stored reply to the messages, or else the result of `answer`, which is to be stored."""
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
    turn, given = [*messages, *response.result], stable_content(response.result[-1])

    def storing(final: BaseMessage) -> Flow[None]:
        # A reply that a hook has masked or replaced must not reach the cache as it was.
        if stable_content(final) == given:
            yield from CacheStore(lookup).flow(state | {"messages": turn}, get_config())

    _waiting.setdefault(request.runtime.stream_writer, {})[messages[-1].id] = storing
    return response
