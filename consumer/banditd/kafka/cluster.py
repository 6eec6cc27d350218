"""Questions about topics: their partitions, their identity, and where their logs start and end."""

import time
from typing import Any

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from banditd.errors import MissingTopic, Unavailable
from banditd.kafka import outputs
from banditd.kafka.clients import create, describe
from banditd_schemas.config import Config

_TIMEOUT_S = 5
_CREATION_S = 10  # brokers hear of a new topic a moment after the controller has made it


def partition_name(topic: str | None, number: int | None) -> str:
    return f"{topic}:{number}"


def locate(partition: str, offset: int = -1001, leader_epoch: int = -1) -> TopicPartition:
    topic, _, number = partition.rpartition(":")
    return TopicPartition(topic, int(number), offset, leader_epoch=leader_epoch)


class Cluster:
    def __init__(self, config: Config) -> None:
        self.kafka = config.kafka
        self.config = config
        self._last_error: KafkaError | None = None
        self._has_controller = True
        required = {"error_cb": self._remember, "allow.auto.create.topics": False}
        self._admin = create(AdminClient, config.kafka, required=required)

    def partitions(self, topics: list[str]) -> list[str]:
        found = []
        for name in topics:
            topic = self._metadata(name).topics[name]
            if topic.error and topic.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise MissingTopic(f"the topic {name!r} does not exist at {self._brokers}")
            if topic.error:
                raise Unavailable(f"cannot read the topic {name!r}: {topic.error.str()}")
            found += [partition_name(name, number) for number in sorted(topic.partitions)]
        return found

    def starts(self, partitions: list[str]) -> dict[str, int]:
        """Partitions without a leader are left out, here and in `ends`."""
        return {p: at.offset for p, at in self._offsets(partitions, OffsetSpec.earliest()).items()}

    def ends(self, partitions: list[str]) -> dict[str, int]:
        """Past any open transaction too, since that hides records which are already written."""
        return {p: at.offset for p, at in self._offsets(partitions, OffsetSpec.latest()).items()}

    def offset_at(self, partition: str, time_ms: int, otherwise: int) -> int:
        """Of the first record that is stamped `time_ms` or later."""
        request = {locate(partition): OffsetSpec.for_timestamp(time_ms)}
        (future,) = self._admin.list_offsets(request, request_timeout=_TIMEOUT_S).values()
        try:
            offset: int = future.result().offset
        except KafkaException as error:
            raise self._unavailable(error) from None
        return offset if offset >= 0 else otherwise

    def began_ms(self, partitions: list[str]) -> int | None:
        """The earliest stamp among the partitions' first records."""
        firsts = self._offsets(partitions, OffsetSpec.for_timestamp(1)).values()
        return min((first.timestamp for first in firsts if first.timestamp > 0), default=None)

    def leader_epochs(self, partitions: list[str]) -> dict[str, int]:
        ends = self._offsets(partitions, OffsetSpec.latest())
        return {partition: end.leader_epoch or 0 for partition, end in ends.items()}

    def topic_ids(self, topics: list[str]) -> dict[str, str]:
        """A recreated topic has a new id. Brokers that do not tell give an empty one."""
        if not self._has_controller:
            return dict.fromkeys(topics, "")
        futures = self._admin.describe_topics(TopicCollection(topics), request_timeout=_TIMEOUT_S)
        try:
            ids = {name: str(future.result().topic_id) for name, future in futures.items()}
        except KafkaException as error:
            raise self._unavailable(error) from None
        return {name: "" if not found.strip("A") else found for name, found in ids.items()}

    def prepare(self) -> None:
        """Checks that the event topics exist, and notes what this cluster can be asked."""
        self.partitions(self.kafka.topic_list)
        metadata = self._metadata(self.kafka.topic_list[0])
        self._has_controller = metadata.controller_id in metadata.brokers

    def create_missing_inputs(self) -> list[str]:
        """For the simulator: the daemon never creates a topic that it reads."""
        created = []
        for topic in self.config.kafka.topic_list:
            if (metadata := self._metadata(topic)).topics[topic].error:
                made = outputs.create_topic(self._admin, topic, [{}], next(iter(metadata.brokers)))
                created += [topic] * made
        deadline_s = time.monotonic() + _CREATION_S
        while any(self._metadata(each).topics[each].error for each in created):
            if time.monotonic() > deadline_s:
                break
            time.sleep(0.1)
        return created

    def create_outputs(self) -> None:
        allocations, dead_letters = self.config.allocations_topic, self.config.dead_letters_topic
        metadata = self._metadata(allocations)
        broker = next(iter(metadata.brokers))
        is_as_wanted = metadata.topics[allocations].error and outputs.create_topic(
            self._admin, allocations, outputs.ALLOCATIONS_SETTINGS, broker
        )
        if self._metadata(dead_letters).topics[dead_letters].error:
            outputs.create_topic(self._admin, dead_letters, [{}], broker)
        if self._has_controller and not is_as_wanted:
            outputs.ensure_compacted(self._admin, allocations)
            outputs.ensure_tombstones_last(self._admin, allocations)
        outputs.warn_if_unreplicated(allocations, self._metadata(allocations))

    @property
    def _brokers(self) -> str:
        return self.kafka.brokers

    def _metadata(self, topic: str) -> Any:
        try:
            metadata = self._admin.list_topics(topic, timeout=_TIMEOUT_S)
        except KafkaException as error:
            raise self._unavailable(error) from None
        self._admin.poll(0)  # delivers the debug log, and errors that are now past
        self._last_error = None
        return metadata

    def _led(self, partitions: list[str]) -> list[str]:
        led = {
            partition_name(topic, number)
            for topic in {locate(partition).topic for partition in partitions}
            for number, each in self._metadata(topic).topics[topic].partitions.items()
            if each.leader >= 0
        }
        return [partition for partition in partitions if partition in led]

    def _offsets(self, partitions: list[str], spec: Any) -> dict[str, Any]:
        # A question about a partition with no leader is answered only by its timeout.
        if not (partitions := self._led(partitions)):
            return {}
        futures = self._admin.list_offsets(
            {locate(partition): spec for partition in partitions},
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
            request_timeout=_TIMEOUT_S,
        )
        return {
            partition_name(place.topic, place.partition): future.result()
            for place, future in futures.items()
            if not future.exception() and future.result().offset >= 0
        }

    def _remember(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error

    def _unavailable(self, error: KafkaException) -> Unavailable:
        self._admin.poll(0)  # delivers the cause, such as a refused password
        cause = describe(self._last_error or error, self.kafka)
        self._last_error = None
        return Unavailable(f"cannot reach Kafka at {self._brokers}: {cause}")
