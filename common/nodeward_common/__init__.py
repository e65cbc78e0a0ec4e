"""What the agent, the controller and the CLI share. Internal: docs/python.md has the public surface."""

__version__ = "0.1.0"
