"""How LangGraph's `JsonPlusSerializer` writes objects into MessagePack."""

from langgraph.checkpoint.serde import jsonplus

from lg_context.upstream import private

# These MessagePack extension codes are in stored data, so LangGraph cannot change them.
ONE_ARGUMENT, ARGUMENTS, KEYWORDS, PYDANTIC_V1, PYDANTIC_V2 = 0, 1, 2, 4, 5
DELTA_SNAPSHOT, TRANSCRIPT = 7, 8

OPTIONS, pack = private(jsonplus, "_option"), private(jsonplus, "_msgpack_default")
# With no modules allowed, this hook does not import the classes that stored data names.
unpack = private(jsonplus.JsonPlusSerializer(allowed_msgpack_modules=None), "_unpack_ext_hook")
