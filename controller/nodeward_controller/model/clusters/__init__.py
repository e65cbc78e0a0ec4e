"""Clusters and their pools."""
