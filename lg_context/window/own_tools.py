"""The names of the tools that lg-context gives a model."""

OWN_TOOLS = ("read_result", "recall", "find_tools", "compact_context")
READ_TOOL, RECALL_TOOL, FIND_TOOL, COMPACT_TOOL = OWN_TOOLS
