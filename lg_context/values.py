"""Walking and rebuilding the values of a graph's state, whatever containers they use."""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any

from langgraph.types import Send
from pydantic import BaseModel

ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
MAX_DEPTH = 200
SEQUENCES = (list, tuple, deque, set, frozenset)


class Label:
    """Marks a stored object that is one of a fixed set, as a member of an `Enum` is."""


def is_label(value: Any) -> bool:
    return isinstance(value, Enum | Label)


def parts(value: Any) -> Mapping[Any, Any]:
    """What `value` contains, by key, index or field name."""
    if isinstance(value, dict):
        return value
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()  # type: ignore[no-any-return]
    if isinstance(value, SEQUENCES):
        return dict(enumerate(value))
    if isinstance(value, Send):
        return {"arg": value.arg}
    if isinstance(value, BaseModel):
        return {**vars(value), **(value.__pydantic_extra__ or {})}
    if isinstance(value, type | Enum | BaseException) or callable(value):
        return {}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return getattr(value, "__dict__", {})


def with_parts(value: Any, changes: Mapping[Any, Any]) -> Any:
    """A copy of `value` with some of its parts replaced; `value` itself if none is."""
    if not changes:
        return value
    if isinstance(value, tuple) and hasattr(value, "_replace"):
        return value._replace(**changes)
    if isinstance(value, SEQUENCES):
        return type(value)(changes.get(index, part) for index, part in enumerate(value))
    if isinstance(value, BaseModel):
        return value.model_copy(update=changes)
    changed = copy.copy(value)
    if isinstance(changed, dict):
        changed.update(changes)
    else:
        for name, part in changes.items():
            object.__setattr__(changed, name, part)  # It may be frozen.
    return changed


def map_parts(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with each of its parts changed; `value` itself if `change` returns them all."""
    inner = parts(value).items()
    return with_parts(value, {k: new for k, part in inner if (new := change(part)) is not part})


def walk(value: Any, depth: int = 0, *, keys: bool = True) -> Iterator[Any]:
    """`value` and everything in it, with the keys of its dicts unless `keys` is false."""
    yield value
    if type(value) not in ATOMS:
        check_depth(depth)
        for key, part in parts(value).items():
            if keys and isinstance(value, dict):
                yield key
            yield from walk(part, depth + 1, keys=keys)


def strings(value: Any, *, keys: bool = True) -> list[str]:
    return [part for part in walk(value, keys=keys) if isinstance(part, str)]


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(
            f"A value in the graph's state is nested more than {MAX_DEPTH} levels deep, or "
            "contains itself. Flatten it, or keep it out of the state."
        )


def clone(value: Any) -> Any:
    """A deep copy that is quick on plain data."""
    kind = type(value)
    if kind is dict:
        return {k: v if type(v) in ATOMS else clone(v) for k, v in value.items()}
    if kind is list:
        return [v if type(v) in ATOMS else clone(v) for v in value]
    return value if kind in ATOMS else copy.deepcopy(value)


def is_valid(value: Any) -> bool:
    """Whether a Pydantic model fits its class. LangGraph builds an invalid one all the same."""
    try:
        if isinstance(value, BaseModel):
            type(value).model_validate(dict(parts(value)), by_name=True)
    except Exception:
        return False
    return True


def equal(first: Any, second: Any) -> bool:
    try:
        return bool(first == second)
    except (ValueError, TypeError, RuntimeError):  # Arrays and tables have no single truth value.
        return False
