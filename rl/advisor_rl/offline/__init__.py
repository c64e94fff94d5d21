"""Learning from a dataset alone."""
