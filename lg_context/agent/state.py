"""The agent's state: the messages, the plan, and whatever keys the user adds."""

from typing import Any, get_args, get_type_hints

from langgraph.graph import MessagesState, StateGraph
from langgraph.managed.base import ManagedValue
from typing_extensions import TypedDict, is_typeddict

from lg_context.window.plan import ContextState

STRUCTURED = "structured_response"


def graph_for(
    state_schema: type[Any] | None, context_schema: type[Any] | None, *, is_structured: bool
) -> StateGraph[Any, Any, Any, Any]:
    """An empty graph. The plan is in neither its input nor its output, unless the user lists it."""
    if state_schema is None and not is_structured:
        return StateGraph(
            ContextState, context_schema, input_schema=MessagesState, output_schema=MessagesState
        )
    if state_schema is not None and not is_typeddict(state_schema):
        raise TypeError(
            "state_schema must be a TypedDict, such as a subclass of MessagesState or AgentState. "
            "For a Pydantic model or a dataclass, put the nodes in a graph of your own."
        )
    keys = _keys(MessagesState) | _keys(state_schema or MessagesState)
    given = {key: hint for key, hint in keys.items() if not _omits(hint, "input")}
    keys = {STRUCTURED: Any} | keys if is_structured else keys
    shown = {key: hint for key, hint in keys.items() if not _omits(hint, "output")}
    return StateGraph(
        _schema("State", _keys(ContextState) | keys),
        context_schema,
        input_schema=_schema("Input", given),
        output_schema=_schema("Output", shown),
    )


def _keys(schema: type[Any]) -> dict[str, Any]:
    return get_type_hints(schema, include_extras=True)


def _omits(hint: Any, side: str) -> bool:
    """Whether a key has LangChain's `OmitFromSchema`, or is one that LangGraph fills in."""
    if isinstance(hint, type) and issubclass(hint, ManagedValue):
        return True
    if type(hint).__name__ == "OmitFromSchema":
        return getattr(hint, side) is True
    return any(_omits(part, side) for part in get_args(hint))


def _schema(name: str, keys: dict[str, Any]) -> Any:
    return TypedDict(name, keys)  # type: ignore[operator]
