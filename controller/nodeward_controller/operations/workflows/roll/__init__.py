"""`roll`: take nodes through maintenance, a few at a time."""
