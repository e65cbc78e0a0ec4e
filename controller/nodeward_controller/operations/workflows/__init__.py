"""One module for each kind of operation: its command, parameters, steps, undoing and preview."""
