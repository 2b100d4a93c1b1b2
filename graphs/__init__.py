"""Small graphs to copy, which `langgraph dev` serves. See docs/studio.md."""
