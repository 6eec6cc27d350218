"""The join process: from a shard's log to its counts."""
