"""Answering a question from an entry that asks the same in other words."""
