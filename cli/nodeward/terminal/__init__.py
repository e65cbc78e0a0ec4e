"""Printing, showing progress and exit codes."""
