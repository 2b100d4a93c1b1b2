"""Templates: values whose messages and derived records are stored apart from them.

A template is stored as `[value, places]`. Each place is the path to a hole, and the hole's form.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from lg_context.checkpoint.codec import objects
from lg_context.checkpoint.items import TEMPLATES
from lg_context.values import parts, with_parts


def step_for(key: Any) -> Any:
    """Encode a dict key as part of a path. A key that is not a str or int is wrapped as a dict's
    key, so that the serializer alters it in the path just as it does in the value."""
    return key if type(key) in (str, int) else {key: None}


def key_in(container: Any, step: Any) -> Any:
    """Undo `step_for`, even if the serializer turned the key into a string or a list."""
    key = next(iter(step)) if isinstance(step, dict) else step
    key = tuple(key) if isinstance(key, list) else key
    return key if key in container else str(key)


def fill(template: Any, paths: list[list[Any]], values: list[Any]) -> Any:
    if not paths[0]:
        return values[0]
    inner = parts(template)
    groups: dict[Any, tuple[list[Any], list[Any]]] = {}
    for (step, *rest), value in zip(paths, values, strict=True):
        group = groups.setdefault(key_in(inner, step), ([], []))
        group[0].append(rest)
        group[1].append(value)
    changes = {key: fill(inner.get(key), *group) for key, group in groups.items()}
    filled = with_parts(template, changes)
    if isinstance(filled, BaseModel):
        # Format version 1 stored a model with its messages cut out, so it is validated now.
        with suppress(ValidationError):
            return type(filled)(**parts(filled))
    return objects.rebuilt(filled)


def value_of(kind: str, stored: Any) -> Any:
    """An item's value, without a template's places."""
    return stored[0] if kind in TEMPLATES else stored


def edit(kind: str, stored: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to an item's value, and update a template's paths for any renamed keys."""
    if kind not in TEMPLATES:
        return change(stored)
    old, places = stored
    if (new := change(old)) is old:
        return stored
    return [new, [[follow(old, new, path), form] for path, form in places]]


def follow(old: Any, new: Any, path: list[Any]) -> list[Any]:
    """The path in `new` that leads where `path` does in `old`."""
    before, after = parts(old), parts(new)
    if not path or (key := key_in(before, path[0])) not in before:
        return path
    renamed = list(after)[list(before).index(key)] if isinstance(old, dict) else key
    return [step_for(renamed), *follow(before[key], after[renamed], path[1:])]
