"""A cache of a model's replies, found by their exact prompt or by the meaning of the question."""

from lg_context.cache.cache import ResponseCache, open_holder
from lg_context.cache.records import CacheEntry, CacheStats

__all__ = ["CacheEntry", "CacheStats", "ResponseCache", "open_holder"]
