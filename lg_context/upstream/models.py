"""What LangChain's chat models say about themselves only under private names."""

from typing import Any

from langchain_core.language_models import BaseChatModel


def client_name(model: Any) -> str:
    """The kind of client that a chat model is, such as `anthropic-chat`, or empty if it is none."""
    return model._llm_type if isinstance(model, BaseChatModel) else ""
