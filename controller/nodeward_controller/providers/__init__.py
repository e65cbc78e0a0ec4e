"""Where machines come from. A provider owns them; the workflows are ours."""
