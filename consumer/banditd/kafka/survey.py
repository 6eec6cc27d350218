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


@dataclass
class _Topics:
    names: list[str]
    latest: Survey
    described_s: float = -math.inf


class Surveyor:
    def __init__(self, cluster: Cluster, topics: list[str]) -> None:
        self._cluster = cluster
        self._topics = self._surveyed(topics)

    @property
    def latest(self) -> Survey:
        return self._topics.latest

    def update(self) -> None:
        self._update(self._topics)

    def follow(self, topics: list[str]) -> None:
        """Replaces the state whole, as another thread may still be surveying the old topics."""
        if topics != self._topics.names:
            self._topics = self._surveyed(topics)

    def _surveyed(self, names: list[str]) -> _Topics:
        topics = _Topics(names, Survey([], {}, {}, 0))
        self._update(topics)
        return topics

    def _update(self, topics: _Topics) -> None:
        started_ms, started_s = now_ms(), time.monotonic()
        partitions, topic_ids = topics.latest.partitions, topics.latest.topic_ids
        if started_s - topics.described_s >= _METADATA_EVERY_S:
            partitions = self._cluster.partitions(topics.names)
            topic_ids = self._cluster.topic_ids(topics.names)
            topics.described_s = started_s
        ends = self._cluster.ends(partitions)
        topics.latest = Survey(partitions, topic_ids, ends, started_ms, started_s)
