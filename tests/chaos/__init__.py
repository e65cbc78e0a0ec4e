"""A seeded run that harms the real servers while commands run, and judges by their records. See docs/faults.md."""
