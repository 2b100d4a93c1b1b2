"""The databases that a checkpointer can erase from."""
