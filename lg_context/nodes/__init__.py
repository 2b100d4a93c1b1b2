"""Graph nodes: each reads the state, asks for a decision and returns an update."""
