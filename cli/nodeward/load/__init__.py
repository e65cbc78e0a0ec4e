"""The load that `nodeward simulate` makes."""
