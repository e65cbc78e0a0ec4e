"""Repairs and rolls: taking a node out, doing something to it, and proving it fit to return."""
