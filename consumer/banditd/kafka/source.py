"""The consumer. The group decides which partitions are ours; Redis decides where they are read."""

import logging
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from banditd.errors import UserError
from banditd.kafka.clients import create, describe
from banditd.kafka.cluster import locate, partition_name
from banditd.kafka.group import Group, preferred_group
from banditd_schemas.config import Config

log = logging.getLogger(__name__)

_DEFAULTS = {
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
    "queued.min.messages": 15_000,  # a pause throws away what was fetched ahead
    # With the size of a batch, these bound memory however large the records are.
    "queued.max.messages.kbytes": 16_384,
    "fetch.max.bytes": 512 << 10,  # before decompression; a larger batch still comes whole
    "topic.metadata.refresh.interval.ms": 5000,
}
_CLASSIC_DEFAULTS = {
    "partition.assignment.strategy": "cooperative-sticky",
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
}
READING = {
    "auto.offset.reset": "error",  # anything else skips or repeats records silently
    "enable.auto.commit": False,
    "isolation.level": "read_committed",
    "message.max.bytes": 64 << 10,  # limits nothing that is read, but must be below the fetch size
}
_POLL_S = 0.05
_FEWEST_RECORDS, _MOST_RECORDS, _BATCH_BYTES = 16, 10_000, 8 << 20
# Where a paused partition waits. Never a logical offset such as the end: librdkafka would ask the
# broker for it, and a late answer makes it jump there even after the partition has been placed.
_HELD_AT = 0

Position = tuple[int, int]  # the next offset, and the leader epoch before it


class Run(NamedTuple):
    """Neighbouring records of one partition."""

    partition: str
    records: list[Message]

    @property
    def first_offset(self) -> int:
        return position_after(self.records[0])[0] - 1

    @property
    def end(self) -> Position:
        return position_after(self.records[-1])


def _runs_of(records: list[Message]) -> list[Run]:
    return [
        Run(partition_name(topic, number), list(run))
        for topic, of_topic in groupby(records, Message.topic)
        for number, run in groupby(of_topic, Message.partition)
    ]


def position_after(record: Any) -> Position:
    epoch = record.leader_epoch()
    return record.offset() + 1, -1 if epoch is None else epoch


class Source:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._kafka = kafka = config.kafka
        classic = kafka.client.get("group.protocol", "classic") == "classic"
        self._defaults = _DEFAULTS | (_CLASSIC_DEFAULTS if classic else {})
        self._consumer = self._new_consumer(preferred_group(config))
        self._group: Group | None = None
        self._wants_group = False
        self._eager = classic and "cooperative" not in str(
            (self._defaults | kafka.client)["partition.assignment.strategy"]
        )
        self._limit = _FEWEST_RECORDS
        self._reading: list[str] = []
        self._deferred: set[str] = set()
        self.owned: set[str] = set()
        self.placed = False  # False from any surprise until the next `place`

    def join_group(self) -> None:
        """If Kafka is unavailable, `poll` tries again."""
        self._wants_group = True
        self._group = Group(self._config)
        if self._group.name != preferred_group(self._config):
            self._consumer.close()
            self._consumer = self._new_consumer(self._group.name)
        self._consumer.subscribe(
            self._kafka.topic_list, on_assign=self._on_assign, on_revoke=self._on_revoke
        )

    def read_only(self, starts: dict[str, Position]) -> None:
        """Outside the group: reads these partitions from here on, and no others."""
        self._release([locate(partition) for partition in self.owned])
        self.owned = set(starts)
        self._read_from(starts)

    def poll(self, *, wait: bool = True) -> list[Run]:
        """The next batch."""
        if self._group:
            self._group.watch()
        elif self._wants_group:
            self.join_group()
        records: list[Any] = self._consumer.consume(self._limit, _POLL_S if wait else 0)
        if sample := records[::_FEWEST_RECORDS]:
            fitting = _BATCH_BYTES * len(sample) // (sum(map(len, sample)) + 1)
            self._limit = max(_FEWEST_RECORDS, min(fitting, _MOST_RECORDS))
        for error in list(filter(None, map(Message.error, records))):
            if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED and not self._group:
                # librdkafka wants a group's name, but reads without the group.
                records = [record for record in records if not record.error()]
                continue
            if error.fatal():
                raise UserError(f"Kafka refused this consumer: {describe(error, self._kafka)}")
            log.warning("Kafka: %s", describe(error, self._kafka))
            self.placed = False
        return _runs_of(records) if self.placed else []

    def place(self, starts: dict[str, Position]) -> None:
        """Reads these partitions from here on, and holds the others that we own."""
        # Unlike a seek, a fresh assignment also revives a partition that stopped on an error.
        self._release([locate(partition) for partition in self.owned])
        self._read_from(starts)

    def _read_from(self, starts: dict[str, Position]) -> None:
        self._hold([locate(p, *starts.get(p, (_HELD_AT, -1))) for p in self.owned])
        self._reading, self._deferred = list(starts), set()
        self._consumer.resume([locate(partition) for partition in starts])
        self.placed = True

    def defer(self, partitions: set[str]) -> None:
        """Pauses these among the placed partitions, and no others."""
        if partitions != self._deferred:
            self._consumer.pause([*map(locate, partitions - self._deferred)])
            self._consumer.resume([*map(locate, self._deferred - partitions)])
            self._deferred = partitions

    def stop_reading(self) -> None:
        self.placed = False
        self._consumer.pause([locate(partition) for partition in self.owned])

    def positions(self) -> dict[str, Position]:
        """These pass transaction markers and aborted records, which are never delivered."""
        places = self._consumer.position([locate(partition) for partition in self._reading])
        return {
            partition_name(p.topic, p.partition): (
                p.offset,
                -1 if p.leader_epoch is None else p.leader_epoch,
            )
            for p in places
            if p.offset >= 0
        }

    def commit(self, offsets: dict[str, int], *, wait: bool = False) -> None:
        """For lag tools, and to show whose group this is: nothing ever resumes from these."""
        signature = self._group.signature() if self._group else ""
        owned = [locate(p, offset) for p, offset in offsets.items() if p in self.owned]
        places = [TopicPartition(p.topic, p.partition, p.offset, signature) for p in owned]
        if places:
            with suppress(KafkaException):
                self._consumer.commit(offsets=places, asynchronous=not wait)  # type: ignore[call-overload]

    def close(self) -> None:
        self._consumer.close()
        if self._group:
            self._group.close()

    def _new_consumer(self, group: str) -> Consumer:
        return create(Consumer, self._kafka, self._defaults, READING | {"group.id": group})

    def _on_assign(self, _: Consumer, places: list[Any]) -> None:
        # Redis may be down, and an error here would assign them at the wrong offsets.
        for place in places:
            place.offset = _HELD_AT
        self._hold(places)
        self.owned |= {partition_name(place.topic, place.partition) for place in places}
        if places:
            self.placed = False

    def _on_revoke(self, _: Consumer, places: list[Any]) -> None:
        self.owned -= {partition_name(place.topic, place.partition) for place in places}
        self.placed = False

    def _hold(self, places: list[Any]) -> None:
        (self._consumer.assign if self._eager else self._consumer.incremental_assign)(places)
        self._consumer.pause(places)

    def _release(self, places: list[Any]) -> None:
        if self._eager:
            self._consumer.unassign()
        else:
            self._consumer.incremental_unassign(places)
