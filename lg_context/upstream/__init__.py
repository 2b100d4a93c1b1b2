"""Uses of names that LangGraph and LangChain keep private."""
