"""Keyword and vector ranking, shared by recall and tool selection."""
