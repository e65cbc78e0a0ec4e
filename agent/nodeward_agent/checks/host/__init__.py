"""The `host` check: file systems, memory, systemd units and the clock."""
