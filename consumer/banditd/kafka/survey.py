"""Keeps a recent picture of the event topics, so that ingest never waits to ask for one."""

from dataclasses import dataclass

from banditd.clock import now_ms
from banditd.kafka.cluster import Cluster

_METADATA_EVERY_MS = 2000


@dataclass(frozen=True)
class Survey:
    partitions: list[str]
    topic_ids: dict[str, str]
    ends: dict[str, int]  # every record written before `taken_ms` is below these offsets
    taken_ms: int


class Surveyor:
    def __init__(self, cluster: Cluster, topics: list[str]) -> None:
        self._cluster = cluster
        self._topics = topics
        self._described_ms = 0
        self.latest = Survey([], {}, {}, 0)
        self.update()

    def update(self) -> None:
        started_ms = now_ms()
        partitions, topic_ids = self.latest.partitions, self.latest.topic_ids
        if started_ms - self._described_ms >= _METADATA_EVERY_MS:
            partitions = self._cluster.partitions(self._topics)
            topic_ids = self._cluster.topic_ids(self._topics)
            self._described_ms = started_ms
        self.latest = Survey(partitions, topic_ids, self._cluster.ends(partitions), started_ms)
