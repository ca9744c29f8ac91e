"""The workloads, one module per feature. Each has a list called WORKLOADS."""
