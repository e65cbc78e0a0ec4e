"""A repair's phases, ladders and attempts."""
