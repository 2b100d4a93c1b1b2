"""The `Summarize` node, and the tool with which a model asks for a summary."""

from lg_context.nodes.summarize.node import Summarize
from lg_context.nodes.summarize.tool import compact_tool

__all__ = ["Summarize", "compact_tool"]
