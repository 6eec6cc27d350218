"""From rows to counts, by the rules of docs/counting.md. Pure: no client, clock or log."""
