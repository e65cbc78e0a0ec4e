"""Signing certificates for nodes that prove who they are, and shutting nodes out."""
