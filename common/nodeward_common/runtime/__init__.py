"""Running as a service on Linux: signals, logs, files, threads and child processes."""
