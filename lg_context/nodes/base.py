"""What all nodes share: one flow behind `invoke` and `ainvoke`."""

from abc import abstractmethod
from collections.abc import Mapping
from copy import copy
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from lg_context.flow import Flow, arun, off_loop, run

Update = dict[str, Any]


class Node(Runnable[Any, Any]):
    """A graph node whose logic is the generator `flow`."""

    @abstractmethod
    def flow(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Update]: ...

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Update:
        return run(self.flow(as_mapping(input), config or ensure_config()))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Update:
        flow = self.flow(as_mapping(input), config or ensure_config())
        return await arun(off_loop(flow) if self.may_block else flow)

    @property
    def __name__(self) -> str:
        """What `add_sequence` calls the node."""
        return self.get_name()

    @property
    def may_block(self) -> bool:
        """Whether the code between the flow's requests must stay off the event loop."""
        return False


def as_mapping(state: Any) -> Mapping[str, Any]:
    """A state as a mapping, whether its schema is a TypedDict, a dataclass or a Pydantic model."""
    return state if isinstance(state, Mapping) else _Fields(state)


class _Fields(dict[str, Any]):
    def __init__(self, state: Any) -> None:
        super().__init__(vars(state))
        self.state = state


def as_given(state: Mapping[str, Any]) -> Any:
    """The state as the graph gave it, for a function of the user's."""
    return state.state if isinstance(state, _Fields) else state


def with_value(state: Mapping[str, Any], key: str, value: Any) -> Mapping[str, Any]:
    """A copy of the state with another value under one key."""
    if not isinstance(state, _Fields):
        return {**state, key: value}
    vars(other := copy(state.state))[key] = value
    return _Fields(other)


def as_objects(messages: list[Any]) -> list[BaseMessage]:
    """A reducer other than `add_messages` may leave messages as dicts or pairs."""
    converted = all(issubclass(kind, BaseMessage) for kind in set(map(type, messages)))
    return messages if converted else convert_to_messages(messages)


def thread_id_of(config: RunnableConfig) -> str | None:
    thread_id = config.get("configurable", {}).get("thread_id")
    return None if thread_id is None else str(thread_id)
