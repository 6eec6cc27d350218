"""From beliefs to weights and ranges. Pure: no client, clock or log."""
