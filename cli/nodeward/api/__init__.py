"""The Python client, and how it finds a controller."""
