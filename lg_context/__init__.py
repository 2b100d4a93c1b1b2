"""Context management for LangGraph agents."""
