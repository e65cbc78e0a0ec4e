"""Writes docs/reference/ from the code. Run it with `make docs`."""
