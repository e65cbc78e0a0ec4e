"""Incidents: what each confirmed fault was, whom it hit, and what came of it."""
