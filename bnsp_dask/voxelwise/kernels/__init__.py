"""Model averaging under Zellner's g-prior, on arrays and numbers."""
