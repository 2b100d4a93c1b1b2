"""How LangGraph's `JsonPlusSerializer` writes objects into MessagePack."""

from collections.abc import Callable
from typing import Any, NamedTuple

from langgraph.checkpoint.serde import jsonplus

from lg_context.upstream import private

# The codes of its extension types. They are in stored data, so LangGraph cannot change them.
ONE_ARGUMENT, ARGUMENTS, KEYWORDS, METHOD, PYDANTIC_V1, PYDANTIC_V2 = range(6)
DELTA_SNAPSHOT, TRANSCRIPT = 7, 8

SAFE = jsonplus.JsonPlusSerializer(allowed_msgpack_modules=None)
"""It imports no class that a database names."""


class Hooks(NamedTuple):
    options: int
    pack: Callable[[Any], Any]
    unpack: Callable[[int, bytes], Any]


def hooks() -> Hooks:
    options, pack = private(jsonplus, "_option"), private(jsonplus, "_msgpack_default")
    return Hooks(options, pack, private(SAFE, "_unpack_ext_hook"))
