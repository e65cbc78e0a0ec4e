"""Active tests: when they are due, and how far a run has got."""
