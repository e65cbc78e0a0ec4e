"""What a scheduler should show for a node, and what a drain does about its workloads."""
