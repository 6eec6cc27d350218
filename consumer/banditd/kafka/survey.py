"""Keeps a recent picture of the event topics, so that ingest never waits to ask for one."""

import math
import time
from dataclasses import dataclass, field

from banditd.clock import now_ms
from banditd.kafka.cluster import Cluster

_METADATA_EVERY_S = 2


@dataclass(frozen=True)
class Survey:
    partitions: list[str]
    topic_ids: dict[str, str]
    ends: dict[str, int]  # every record written before `taken_ms` is below these offsets
    taken_ms: int
    taken_s: float = field(default_factory=time.monotonic)


class Surveyor:
    def __init__(self, cluster: Cluster, topics: list[str]) -> None:
        self._cluster = cluster
        self._topics = topics
        self._described_s = -math.inf
        self.latest = Survey([], {}, {}, 0)
        self.update()

    def update(self) -> None:
        started_ms, started_s = now_ms(), time.monotonic()
        partitions, topic_ids = self.latest.partitions, self.latest.topic_ids
        if started_s - self._described_s >= _METADATA_EVERY_S:
            partitions = self._cluster.partitions(self._topics)
            topic_ids = self._cluster.topic_ids(self._topics)
            self._described_s = started_s
        ends = self._cluster.ends(partitions)
        self.latest = Survey(partitions, topic_ids, ends, started_ms, started_s)
