"""The demo: the real controller, broker and agent around a simulated fleet."""
