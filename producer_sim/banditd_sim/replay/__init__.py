"""A log of real traffic, read from a file and sent to Kafka."""
