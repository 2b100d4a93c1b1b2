"""Uses of names that LangGraph and LangChain keep private. Each fails loudly when it is gone."""
