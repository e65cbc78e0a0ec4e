"""Getting the node's certificate from the controller, and renewing it."""
