"""A budget's tools as texts to search, and which of them a system prompt speaks of."""

import re
from collections.abc import Collection, Iterator, Mapping
from hashlib import sha256
from typing import Any

from lg_context.search.terms import stems, words
from lg_context.window.budget import Budget

VERBS = frozenset({"get", "list", "search", "find", "fetch", "read", "all", "to", "by", "tool"})
"""These words are in many tools' names, and say nothing of what a tool is for."""


class Catalogue:
    def __init__(self, budget: Budget, always: Collection[str]) -> None:
        kept = {*always, *budget.forced, *budget.deferred}
        self.tools = budget.tools
        self.optional = {
            name: _described(name, schema.get("function", schema))
            for name, schema in budget.schemas.items()
            if name not in kept and not _is_hosted(budget.tools[name])
        }
        """The name and the description of each tool that may be left out."""
        self.fixed = [name for name in budget.tools if name not in self.optional]
        self.id = sha256(" ".join(sorted(self.optional)).encode()).hexdigest()[:16]

    def named_in(self, text: str) -> list[str]:
        """The tools whose names the text uses: as they are, or all of their two or more words."""
        said, exact = (
            set(stems(re.findall(r"[^\W_]+", text.lower()))),
            set(re.findall(r"[\w-]+", text)),
        )

        def is_named(name: str, spelled: str) -> bool:
            parts = spelled.lower().split()
            telling = stems([part for part in parts if part not in VERBS])
            return len(parts) > 1 and (
                name in exact or (len(telling) > 1 and said.issuperset(telling))
            )

        return [name for name, (spelled, _) in self.optional.items() if is_named(name, spelled)]


def _is_hosted(tool: Any) -> bool:
    """A dict that is no function's schema names a tool that the provider runs."""
    keys = ("function", "parameters", "input_schema")
    return isinstance(tool, Mapping) and not any(key in tool for key in keys)


def _described(name: str, schema: Mapping[str, Any]) -> tuple[str, str]:
    """The name is embedded apart, since it would be lost in a long description."""
    parameters = schema.get("parameters") or schema.get("input_schema") or {}
    lines = [schema.get("description") or words(name), *_parameter_text(parameters)]
    return words(name), "\n".join(lines)


def _parameter_text(schema: Any, depth: int = 8) -> Iterator[str]:
    """Parameters' names, descriptions and allowed values."""
    if not (depth and isinstance(schema, Mapping)):
        return
    if isinstance(description := schema.get("description"), str):
        yield description
    if values := schema.get("enum"):
        yield " ".join(map(str, values))
    for name, inner in schema.get("properties", {}).items():
        yield " ".join([words(name), *_parameter_text(inner, depth - 1)])
    for inner in (schema.get("items"), *schema.get("anyOf", ())):
        yield from _parameter_text(inner, depth - 1)
