"""Showing the model only the tools that it is likely to need."""

from lg_context.nodes.select_tools.node import SelectTools, find_tools_tool

__all__ = ["SelectTools", "find_tools_tool"]
