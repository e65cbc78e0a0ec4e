"""Statuses, holds, policy and budgets. Pure: no I/O, and the time is always passed in."""
