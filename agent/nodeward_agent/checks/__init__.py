"""One module or folder for each check."""
