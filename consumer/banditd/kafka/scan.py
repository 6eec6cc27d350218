"""Reads topics outside the consumer group, leaving no trace."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message

from banditd.errors import Unavailable
from banditd.kafka.clients import create, describe
from banditd.kafka.cluster import Cluster, locate, partition_name
from banditd.kafka.group import preferred_group
from banditd.kafka.source import READING, Position

_PATIENCE_S = 15


def scan(cluster: Cluster, topics: list[str], last: int | None = None) -> Iterator[Message]:
    """What the topics hold now: all of it, or the `last` offsets of each partition."""
    partitions = cluster.partitions(topics)
    starts, ends = cluster.starts(partitions), cluster.ends(partitions)
    if not len(starts) == len(ends) == len(partitions):
        raise Unavailable(f"a partition of {topics} has no leader")
    if last:
        starts = {p: max(start, ends[p] - last) for p, start in starts.items()}
    unread = {p: (starts[p], -1) for p in partitions if starts[p] < ends[p]}
    for partition, record in _read(cluster, unread):
        if record.error() or record.offset() >= ends[partition]:
            del unread[partition]
        else:
            yield record


def resume_offsets(cluster: Cluster, positions: dict[str, Position]) -> dict[str, int]:
    """Where reading from each position starts: lower, if a new leader has cut the log short."""
    unread, offsets = dict(positions), {}
    for partition, record in _read(cluster, unread):
        offsets[partition] = record.offset()
        del unread[partition]
    return offsets


def _read(cluster: Cluster, unread: dict[str, Position]) -> Iterator[tuple[str, Any]]:
    """Records and end-of-partition events, until the caller has emptied `unread`."""
    if not unread:
        return
    kafka = cluster.config.kafka
    required = READING | {
        "group.id": preferred_group(cluster.config),
        "enable.partition.eof": True,
        "auto.offset.reset": "earliest",
    }
    with closing(create(Consumer, kafka, {"fetch.wait.max.ms": 10}, required)) as consumer:
        consumer.assign([locate(partition, *start) for partition, start in unread.items()])
        while unread:
            record: Any = consumer.poll(_PATIENCE_S)
            if record is None:
                raise Unavailable(f"Kafka stopped answering while {next(iter(unread))} was read")
            partition, error = partition_name(record.topic(), record.partition()), record.error()
            if error and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                continue  # librdkafka wants a group's name, but reads without the group
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise Unavailable(f"cannot read {partition}: {describe(error, kafka)}")
            if partition in unread:
                yield partition, record
