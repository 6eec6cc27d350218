"""Sends the records that cannot be read to their topic."""

import logging
import time
from collections import deque
from functools import partial
from typing import NamedTuple

from confluent_kafka import Message

from banditd.errors import BadRecord
from banditd.events.fields import Faults
from banditd.kafka.cluster import partition_name
from banditd.kafka.outbox import Outbox
from banditd.kafka.source import position_after
from banditd.services import Services

log = logging.getLogger(__name__)

_MOST_WAITING_BYTES = 16 << 20
_OVERHEAD_BYTES = 1024  # of a waiting letter, so that empty ones are bounded too
_FIRST_WAIT_S, _LONGEST_WAIT_S = 1, 60
_PATIENCE_S = 3600  # a letter that is too large for the topic would be tried for ever


class _Letter(NamedTuple):
    record: Message
    fault: BadRecord
    first_sent_s: float

    @property
    def nbytes(self) -> int:
        rest = self.record.key(), self.record.headers()
        return len(self.record) + len(repr(rest)) + _OVERHEAD_BYTES


class DeadLetters:
    def __init__(self, services: Services) -> None:
        config = services.config
        self._outbox = Outbox(config.kafka, config.dead_letters_topic, services.vitals.unwritten)
        self._sent_to: dict[tuple[str, str], int] = {}
        self._waiting: deque[_Letter] = deque()  # to be sent again
        self._waiting_bytes = 0
        self._retry_s, self._wait_s = 0.0, _FIRST_WAIT_S

    def send(self, records: list[Message], faults: Faults, logs: dict[str, str]) -> None:
        """Call it before the checkpoint moves, so that a crash repeats them and loses none.

        `logs` tells, by partition, one reading of its offsets from another.
        """
        for position in sorted(faults):
            record = records[position]
            partition = partition_name(record.topic(), record.partition())
            offset, reading = position_after(record)[0], (partition, logs[partition])
            # A batch is read again and again while Redis is full.
            if offset > self._sent_to.get(reading, 0):
                self._sent_to[reading] = offset
                # A copy, as the fault's traceback would keep its whole batch in memory.
                fault = BadRecord(faults[position].reason, faults[position].detail)
                self._send(_Letter(record, fault, time.monotonic()))
        if faults:
            self._outbox.flush()

    def poll(self, now_s: float) -> None:
        self._outbox.poll()
        if now_s < self._retry_s:
            return
        self._wait_s = min(2 * self._wait_s, _LONGEST_WAIT_S) if self._waiting else _FIRST_WAIT_S
        self._retry_s = now_s + self._wait_s
        self._send_again(now_s)

    def close(self) -> None:
        self._send_again(time.monotonic())
        self._outbox.flush()

    def _send(self, letter: _Letter) -> None:
        self._outbox.send_dead_letter(letter.record, letter.fault, partial(self._keep, letter))

    def _send_again(self, now_s: float) -> None:
        letters, self._waiting, self._waiting_bytes = self._waiting, deque(), 0
        for letter in letters:
            if now_s - letter.first_sent_s < _PATIENCE_S:
                self._send(letter)
            else:
                _give_up(letter, "it could not be written for an hour")

    def _keep(self, letter: _Letter) -> None:
        self._waiting.append(letter)
        self._waiting_bytes += letter.nbytes
        while self._waiting_bytes > _MOST_WAITING_BYTES:
            oldest = self._waiting.popleft()
            self._waiting_bytes -= oldest.nbytes
            _give_up(oldest, "too many are waiting")


def _give_up(letter: _Letter, cause: str) -> None:
    partition = partition_name(letter.record.topic(), letter.record.partition())
    offset = letter.record.offset()
    log.warning("the dead letter for offset %s of %s is given up: %s", offset, partition, cause)
