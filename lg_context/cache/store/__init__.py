"""Keeping the cache's entries in SQLite or Postgres."""
