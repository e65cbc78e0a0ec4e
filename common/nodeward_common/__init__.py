"""What the agent, the controller and the CLI share. Internal: see the README for the public Python surface."""

__version__ = "0.1.0"
