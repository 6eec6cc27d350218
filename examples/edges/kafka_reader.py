"""Call `refresh()` about once a second, away from the path of requests."""

import json
import uuid

from confluent_kafka import Consumer


class KafkaReader:
    def __init__(self, brokers, experiment, namespace="banditd"):
        # Every edge reads the whole topic from its start, so each has a group of its own.
        settings = {"group.id": f"edge-{uuid.uuid4()}", "enable.auto.commit": False}
        self.consumer = Consumer(
            {"bootstrap.servers": brokers, "auto.offset.reset": "earliest", **settings}
        )
        self.consumer.subscribe([f"{namespace}.allocations"])
        self.key = experiment.encode()
        self.allocation = None

    def refresh(self):
        while (message := self.consumer.poll(0.05)) is not None:
            if message.error() or message.key() != self.key or not message.value():
                continue  # the last good one stands
            new = json.loads(message.value())
            if not self.allocation or new["version"] > self.allocation["version"]:
                self.allocation = new
        return self.allocation
