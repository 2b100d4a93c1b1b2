"""Checks of the nodes' options. `trigger` and `keep` are spelled as in LangChain's summarizer."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from langchain_core.messages import SystemMessage

Size = tuple[Literal["tokens", "messages", "fraction"], float]
Trigger = Size | Mapping[str, float] | Sequence[Size | Mapping[str, float]]


def whole_number(name: str, value: Any, *, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return value


def optional_number(name: str, value: Any, *, least: int = 0) -> int | None:
    return None if value is None else whole_number(name, value, least=least)


def seconds(timeout: Any) -> float:
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
    return timeout


def tool_names(option: str, names: Any) -> list[str]:
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f'{option} must be a list of tools\' names, as in {option}=["search"].')
    return sorted(names)


def system_message(given: Any) -> SystemMessage | None:
    if not isinstance(given, str | SystemMessage | None):
        raise TypeError(
            "system_prompt must be a string, a SystemMessage, or a function of the state and the "
            f"runtime that returns one, not {type(given).__name__}."
        )
    return (SystemMessage(given) if given else None) if isinstance(given, str) else given


def parse_size(name: str, size: Any) -> Size:
    match size:
        case ("tokens" | "messages" as kind, value):
            return kind, whole_number(f"{name}'s {kind}", value, least=1)
        case ("fraction", int() | float() as value) if 0 < value <= 1 and value is not True:
            return "fraction", value
    raise ValueError(
        f'{name} must be ("tokens", 3000), ("messages", 20) or ("fraction", 0.6) with a fraction '
        f"above 0 and at most 1, not {size!r}."
    )


def parse_trigger(trigger: Any) -> list[list[Size]]:
    """Clauses of which any may be met, each with sizes that must all be reached."""
    several = isinstance(trigger, list) and not (trigger and isinstance(trigger[0], str))
    clauses = [
        list(clause.items()) if isinstance(clause, Mapping) else [clause]
        for clause in (trigger if several else [trigger])
    ]
    if not clauses or not all(clauses):
        raise ValueError('trigger is empty. Give a size such as ("tokens", 3000), or leave it out.')
    return [[parse_size("trigger", size) for size in clause] for clause in clauses]


def in_tokens(size: Size, limit: int) -> float:
    return size[1] * limit if size[0] == "fraction" else size[1]
