"""Everything read from or written to Kafka."""
