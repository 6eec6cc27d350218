"""The loop that takes records from Kafka to counts in Redis."""
