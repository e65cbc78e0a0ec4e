"""Hearing the agents."""
