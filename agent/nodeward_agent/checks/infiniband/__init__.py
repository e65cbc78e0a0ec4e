"""The `infiniband` check, for InfiniBand and RoCE ports."""
