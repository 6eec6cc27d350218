"""The loop that takes counts to allocations and the status."""
