"""From raw records to columns of numbers."""
