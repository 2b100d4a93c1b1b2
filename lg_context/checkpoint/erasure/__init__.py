"""Noticing what must go, destroying it, and keeping it from coming back."""
