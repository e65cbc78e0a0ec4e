"""The `gpu` check: NVIDIA through NVML in a child process, and AMD through sysfs."""
