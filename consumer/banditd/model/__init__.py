"""From counts to beliefs about the arms. Pure: no client, clock or log."""
