"""The limit for any Python consumer: `consume()`, and nothing done with the records."""

import sys

from confluent_kafka import Consumer

brokers, topic, group = sys.argv[1:4]
consumer = Consumer(
    {
        "bootstrap.servers": brokers,
        "group.id": group,
        "auto.offset.reset": "earliest",
        "fetch.queue.backoff.ms": 10,
        "fetch.wait.max.ms": 100,
    }
)
consumer.subscribe([topic])
read = 0
while True:
    read += len(consumer.consume(10_000, 0.05))
    print("read", read, flush=True)
