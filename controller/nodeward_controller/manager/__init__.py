"""Running each cluster's parts, and sharing the clusters between controllers."""
