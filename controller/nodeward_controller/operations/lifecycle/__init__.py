"""Creating, scaling and deleting pools and clusters. Providers own the machines; the workflow is here."""
