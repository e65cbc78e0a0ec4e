"""The activity feed, and the figures that are kept over time."""
