"""From a command line to a request."""
