"""Certificates for a fleet, and the broker config that goes with them."""
