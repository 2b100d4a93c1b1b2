"""Work on all of a thread's checkpoints at once: converting, copying and pruning them."""
