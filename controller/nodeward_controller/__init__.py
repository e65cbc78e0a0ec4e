"""The controller: it derives statuses, and cordons and drains. Internal: its interface is HTTP."""
