"""Certificates. Only `authority` loads a crypto library, which the running agent must do without."""
