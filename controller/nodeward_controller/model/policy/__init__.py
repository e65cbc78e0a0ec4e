"""What automation does about a fault, and within which budgets."""
