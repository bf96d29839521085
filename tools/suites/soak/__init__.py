"""A long run of mixed workloads."""
