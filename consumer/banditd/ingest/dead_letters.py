"""Sends the records that cannot be read to their topic."""

from confluent_kafka import Message

from banditd.events.fields import Faults
from banditd.kafka.cluster import partition_name
from banditd.kafka.outbox import Outbox
from banditd.kafka.source import position_after
from banditd.services import Services


class DeadLetters:
    def __init__(self, services: Services) -> None:
        config = services.config
        self.outbox = Outbox(config.kafka, config.dead_letters_topic, services.vitals.unwritten)
        self._sent_to: dict[tuple[str, str], int] = {}

    def send(self, messages: list[Message], faults: Faults, logs: dict[str, str]) -> None:
        """Call it before the checkpoint moves, so that a crash repeats them and loses none.

        `logs` tells, by partition, one reading of its offsets from another.
        """
        for position in sorted(faults):
            message = messages[position]
            partition = partition_name(message.topic(), message.partition())
            offset, reading = position_after(message)[0], (partition, logs[partition])
            # A batch is read again and again while Redis is full.
            if offset > self._sent_to.get(reading, 0):
                self._sent_to[reading] = offset
                self.outbox.send_dead_letter(message, faults[position])
        if faults:
            self.outbox.flush()
