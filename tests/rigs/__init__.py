"""Real servers for tests, and the means to break them. docs/development.md shows how to use them."""
