"""A cache of a model's replies, found by their exact prompt or by the meaning of the question."""

from lg_context.cache.entries import CacheEntry, CacheStats
from lg_context.cache.response_cache import ResponseCache, open_holder

__all__ = ["CacheEntry", "CacheStats", "ResponseCache", "open_holder"]
