"""Sends events to Kafka as real edges do: unkeyed, some twice, some out of order."""

import heapq
import itertools
import random
import time
from typing import Any

from confluent_kafka import KafkaError, Producer

from banditd.errors import Unavailable
from banditd.kafka.clients import create, describe
from banditd.kafka.cluster import Cluster
from banditd_schemas.config import Config
from banditd_schemas.events import Event, Impression
from banditd_sim.live.dialect import Dialect

_SETTINGS = {"linger.ms": 10, "delivery.report.only.error": True, "message.timeout.ms": 60_000}


class Sender:
    def __init__(
        self, config: Config, duplicates: float = 0, reorder_s: float = 0, seed: int = 0
    ) -> None:
        self._kafka = config.kafka
        Cluster(config).partitions(config.kafka.topic_list)
        required = {"enable.idempotence": True, "on_delivery": self._failed}
        self._producer = create(Producer, config.kafka, _SETTINGS, required)
        self._dialect = Dialect(config)
        self._topics = config.kafka.topic_list
        self._duplicates, self._reorder_s = duplicates, reorder_s
        self._rng = random.Random(seed)
        self._held: list[tuple[float, int, Event]] = []
        self._order = itertools.count()

    def send(self, event: Event, after_s: float = 0) -> None:
        for _ in range(1 + (self._rng.random() < self._duplicates)):
            if wait_s := after_s + self._reorder_s * self._rng.random():
                heapq.heappush(self._held, (time.monotonic() + wait_s, next(self._order), event))
            else:
                self._send_now(event)

    def send_raw(self, value: Any, headers: Any = None, topic: str | None = None) -> None:
        while True:
            try:
                return self._producer.produce(topic or self._topics[0], value, headers=headers)
            except BufferError:
                self._producer.poll(0.02)

    def release(self) -> bool:
        """Sends the held events that are due. Returns whether any are still held."""
        now_s = time.monotonic()
        while self._held and self._held[0][0] <= now_s:
            self._send_now(heapq.heappop(self._held)[2])
        self._producer.poll(0)
        return bool(self._held)

    def finish(self) -> None:
        while self.release():
            time.sleep(0.01)
        while self._producer.flush(0.2):
            pass

    def _send_now(self, event: Event) -> None:
        topic = self._topics[0 if isinstance(event, Impression) else -1]
        self.send_raw(*self._dialect.write(event), topic)

    def _failed(self, error: KafkaError, _: object) -> None:
        raise Unavailable(f"Kafka did not take an event: {describe(error, self._kafka)}")
