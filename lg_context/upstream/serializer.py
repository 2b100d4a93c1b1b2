"""How LangGraph's `JsonPlusSerializer` writes objects into MessagePack."""

from langgraph.checkpoint.serde import jsonplus

from lg_context.upstream import private

# The codes of its extension types. They are in stored data, so LangGraph cannot change them.
ONE_ARGUMENT, ARGUMENTS, KEYWORDS, PYDANTIC_V1, PYDANTIC_V2 = 0, 1, 2, 4, 5
DELTA_SNAPSHOT, TRANSCRIPT = 7, 8

OPTIONS, pack = private(jsonplus, "_option"), private(jsonplus, "_msgpack_default")
# With no allowed modules, it imports no class that a database names.
unpack = private(jsonplus.JsonPlusSerializer(allowed_msgpack_modules=None), "_unpack_ext_hook")
