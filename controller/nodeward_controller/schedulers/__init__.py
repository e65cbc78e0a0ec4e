"""Kubernetes and Slurm."""
