"""The documents that cross banditd's boundary: events, allocations, status, configuration."""
