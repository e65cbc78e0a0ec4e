"""Telling other systems what goes wrong."""
