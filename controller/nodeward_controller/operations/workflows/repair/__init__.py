"""`repair`: climb a ladder until the node is healthy, validate it, and see it through probation."""
