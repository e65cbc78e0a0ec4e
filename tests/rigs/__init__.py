"""Real servers for tests, and the means to break them. docs/development.md shows how to use them."""

from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
