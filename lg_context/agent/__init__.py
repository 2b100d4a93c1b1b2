"""`build_agent`: the pipeline's nodes, the model and the tools, wired into a graph."""

from lg_context.agent.build import build_agent

__all__ = ["build_agent"]
