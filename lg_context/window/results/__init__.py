"""Smaller forms of a tool result's text: packed without loss, an excerpt, or a digest."""
