"""A simulated G1 that gives out only what the real one does."""
