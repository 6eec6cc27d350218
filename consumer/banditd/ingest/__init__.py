"""The loop that takes records from Kafka to the shards' logs in Redis."""
