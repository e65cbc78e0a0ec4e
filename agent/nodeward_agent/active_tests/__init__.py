"""The `[tests]` tables, and running them. docs/tests.md describes both."""
