"""The names of the tools that lg-context gives a model."""

OWN_TOOLS = ("read_result", "recall", "find_tools", "compact_context")
READ_TOOL, RECALL_TOOL, FIND_TOOL, COMPACT_TOOL = OWN_TOOLS

DISPATCH_TOOL = "use_tool"
DISPATCHER = {
    "type": "function",
    "function": {
        "name": DISPATCH_TOOL,
        "description": "Call a tool whose schema is given in the conversation.",
        "parameters": {
            "type": "object",
            "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}},
            "required": ["name", "arguments"],
        },
    },
}
"""The tool through which the model calls a loaded one. No node runs it: its calls are renamed."""
DISPATCH_TOKENS, LOADING_TOKENS = 85, 32  # About so many are in its schema, and around loaded ones.
