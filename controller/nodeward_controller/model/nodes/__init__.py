"""One node: what is observed of it, its status, and what is wrong with it."""
