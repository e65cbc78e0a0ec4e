"""Sources of outside signals that the controller polls."""
