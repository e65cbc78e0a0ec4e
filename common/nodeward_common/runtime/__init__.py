"""Running as a service on Linux: signals, logs, threads and child processes."""
