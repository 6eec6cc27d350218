"""The demo, and the local Redis, broker and daemon that it starts."""
