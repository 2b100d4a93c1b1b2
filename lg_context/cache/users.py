"""Finding out which user a run belongs to."""

from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig

from lg_context.upstream.config import context_of

Scope = Callable[[RunnableConfig], Any]

NO_USER = """\
The semantic cache needs to know whose question this is, or it could give one user an answer \
that was written for another. Either name the user:

    graph.invoke(..., {"configurable": {"user_id": "ada"}})

or, if every answer may go to everyone, as in an FAQ bot:

    ResponseCache(path, embeddings, shared=True)"""


def user_of(
    config: RunnableConfig, state: Mapping[str, Any], scope: Scope | None
) -> tuple[str, str] | None:
    """The run's user as `(source, name)`, so that a caller cannot pose as a verified user."""
    configurable = config.get("configurable", {})
    if scope is not None:
        found = {"scope": scope(config)}
    else:
        holders = configurable, context_of(config), config.get("metadata"), state
        found = {
            "server": _first(
                configurable.get("langgraph_auth_user_id"),
                _field(configurable.get("langgraph_auth_user"), "identity"),
            ),
            "caller": _first(*(_field(holder, "user_id") for holder in holders)),
        }
    return next(((by, str(user)) for by, user in found.items() if user not in (None, "")), None)


def _first(*values: Any) -> Any:
    return next((value for value in values if value not in (None, "")), None)


def _field(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
