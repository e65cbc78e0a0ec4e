"""Keeping a cluster's incidents up to date. `operations/review.py` opens them."""
