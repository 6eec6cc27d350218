"""What banditd writes to Kafka. Neither topic being unwritable may hold up counting."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from banditd.errors import BadRecord
from banditd.kafka.clients import create, describe
from banditd_schemas.config import Kafka

log = logging.getLogger(__name__)

ENTRY_HEADER = "banditd.entry"
RESULT_HEADER = "banditd.result"
_DEFAULTS = {
    "linger.ms": 5,
    "message.timeout.ms": 30_000,
    "message.max.bytes": 16 << 20,
    "queue.buffering.max.kbytes": 32_768,
    "compression.type": "lz4",
    # One request at a time keeps retries in order, and has none of idempotence's fatal errors.
    "max.in.flight": 1,
    "partitioner": "murmur2_random",
}
_FLUSH_S = 2


class Outbox:
    """Writes to one topic, from one thread."""

    def __init__(self, kafka: Kafka, topic: str, failures: Counter[str]) -> None:
        self._kafka = kafka
        self._topic = topic
        self._producer = create(Producer, kafka, _DEFAULTS, {"allow.auto.create.topics": False})
        self._failures = failures
        self._failures[topic] = 0
        self._healthy = True

    def send(
        self,
        key: Any,
        value: Any,
        headers: list[Any],
        on_failure: Callable[[], object] | None = None,
    ) -> None:
        report = partial(self._report, on_failure)
        try:
            self._producer.produce(self._topic, value, key, headers=headers, on_delivery=report)
        except BufferError:
            report(KafkaError(KafkaError._QUEUE_FULL), None)
        except KafkaException as error:
            report(error.args[0], None)

    def send_dead_letter(
        self, record: Message, fault: BadRecord, on_failure: Callable[[], object]
    ) -> None:
        origin = {
            "reason": fault.reason,
            "detail": fault.detail,
            "topic": record.topic(),
            "partition": record.partition(),
            "offset": record.offset(),
            "timestamp": record.timestamp()[1],
        }
        headers = [(f"banditd.{name}", str(value)) for name, value in origin.items()]
        self.send(record.key(), record.value(), [*(record.headers() or []), *headers], on_failure)

    def poll(self) -> None:
        self._producer.poll(0)

    def flush(self) -> None:
        """Waits for delivery, unless the topic was last seen to be failing."""
        if self._producer.flush(_FLUSH_S if self._healthy else 0):
            self._healthy = False

    def _report(
        self, on_failure: Callable[[], object] | None, error: KafkaError | None, _: Any
    ) -> None:
        self._healthy = error is None
        if error:
            self._failures[self._topic] += 1
            log.warning("cannot write to %r: %s", self._topic, describe(error, self._kafka))
            if on_failure:
                on_failure()
