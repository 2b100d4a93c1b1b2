"""The same window management, for LangChain's `create_agent` and for deepagents."""

from lg_context.extras import require

require("langchain.agents", "langchain")

from lg_context.middleware.middleware import ContextMiddleware  # noqa: E402

__all__ = ["ContextMiddleware"]
