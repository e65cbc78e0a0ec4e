"""The controller as a service: its leases, tokens, rate limits and backups."""
