"""The names of the tools that lg-context gives a model."""

READ_TOOL, RECALL_TOOL, FIND_TOOL = OWN_TOOLS = ("read_result", "recall", "find_tools")
