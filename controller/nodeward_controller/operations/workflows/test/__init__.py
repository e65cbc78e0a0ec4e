"""`test`: hold nodes, have them run an active test, judge the results, and give the nodes back."""
