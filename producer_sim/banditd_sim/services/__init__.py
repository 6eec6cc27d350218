"""Redis, Kafka and the daemon as local processes, for the demo, tests and benchmarks."""
