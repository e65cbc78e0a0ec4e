"""Reading and judging active tests. It is all pure, and docs/test-results.md has the rules.

`formats.parse` turns a tool's output into measurements, `search` says what to run next, and `judge` gives the verdict.
"""
