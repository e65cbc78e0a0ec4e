"""The real controller on a virtual clock, with stand-ins for all that is outside it."""
