"""Reads a stretch of a topic outside the consumer group, leaving no trace."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message

from banditd.errors import Unavailable
from banditd.kafka.clients import create, describe
from banditd.kafka.cluster import Cluster, locate, partition_name
from banditd.kafka.source import READING
from banditd_schemas.config import Kafka

_PATIENCE_S = 15


def scan(
    kafka: Kafka, cluster: Cluster, topics: list[str], last: int | None = None
) -> Iterator[Message]:
    """What the topics hold now: all of it, or the `last` offsets of each partition."""
    partitions = cluster.partitions(topics)
    starts, ends = cluster.starts(partitions), cluster.ends(partitions)
    if not len(starts) == len(ends) == len(partitions):
        raise Unavailable(f"a partition of {topics} has no leader")
    if last:
        starts = {p: max(start, ends[p] - last) for p, start in starts.items()}
    unread = {partition for partition in partitions if starts[partition] < ends[partition]}
    if not unread:
        return
    required = READING | {
        "group.id": kafka.group,
        "enable.partition.eof": True,
        "auto.offset.reset": "earliest",
    }
    with closing(create(Consumer, kafka, {"fetch.wait.max.ms": 10}, required)) as consumer:
        consumer.assign([locate(partition, starts[partition]) for partition in unread])
        while unread:
            message: Any = consumer.poll(_PATIENCE_S)
            if message is None:
                raise Unavailable(f"Kafka stopped answering while {topics} were read")
            partition, error = partition_name(message.topic(), message.partition()), message.error()
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise Unavailable(f"cannot read {partition}: {describe(error, kafka)}")
            if error or message.offset() >= ends[partition]:
                unread.discard(partition)
            else:
                yield message
