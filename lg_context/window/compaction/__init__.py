"""Making a prompt smaller: when to do it, what leaves, and what is left in its place."""
