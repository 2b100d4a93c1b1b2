"""Turning the values of a checkpoint into items and references to them, and back."""
