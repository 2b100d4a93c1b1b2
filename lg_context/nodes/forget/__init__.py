"""The `Forget` node, and its built-in rule for English and Chinese."""

from lg_context.nodes.forget.node import Forget

__all__ = ["Forget"]
