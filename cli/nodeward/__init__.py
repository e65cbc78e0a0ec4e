"""The `nodeward` command and the demo."""
