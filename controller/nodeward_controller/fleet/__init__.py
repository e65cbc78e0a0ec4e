"""The live state of each cluster, the edits that change it, and the writes that make it true."""
