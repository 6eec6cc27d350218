"""The experiments that run, and the changes that may be made to them."""
