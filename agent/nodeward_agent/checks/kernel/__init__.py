"""The `kernel` check, and the rules that it shares with `scan`."""
