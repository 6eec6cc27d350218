"""The two loops, ingest and refresh, and the process that runs them."""
