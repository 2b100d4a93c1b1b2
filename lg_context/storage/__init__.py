"""The SQLite and Postgres plumbing that the checkpointer and the response cache share."""
