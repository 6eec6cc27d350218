"""Whether a recount could read every record that an experiment's counts were made from."""

from collections.abc import Iterator

from banditd.clock import now_ms
from banditd.errors import Unavailable
from banditd.experiments.entry import Entry
from banditd.kafka.cluster import Cluster, locate
from banditd.store.checkpoints import read_checkpoints, read_coverage
from banditd.store.connection import Store
from banditd.store.origins import Origin, read_origins


def losses(
    store: Store, cluster: Cluster, entry: Entry, starts_ms: int, *, rebuilding: bool
) -> Iterator[str]:
    """What a recount would miss, in words. Records from before `starts_ms` are not missed.

    While Redis is being rebuilt, the counts at stake are the saved ones, whose origins are lost.
    """
    topics, shard = cluster.kafka.topic_list, store.shard_of(entry)
    partitions, topic_ids = cluster.partitions(topics), cluster.topic_ids(topics)
    reached, coverage = read_checkpoints(store)[shard], read_coverage(store)[shard]
    origins = read_origins(store, entry, [*partitions, *reached])
    if rebuilding:
        origins |= {p: Origin(*entry.since.get(p, (0, ""))) for p in partitions}
    for partition in sorted(reached.keys() - set(partitions)):
        was_read = partition not in coverage or entry.number <= coverage[partition].number
        if was_read and reached[partition].offset > origins[partition].offset:
            yield f"{partition} is no longer read"

    kept_from = cluster.starts(partitions)
    for partition in (p for p in partitions if rebuilding or p in reached):
        if partition not in kept_from:
            raise Unavailable(f"{partition} has no leader, so its records cannot be checked")
        origin, kept, topic = origins[partition], kept_from[partition], locate(partition).topic
        gone_to = kept if rebuilding else min(kept, reached[partition].offset)
        if topic_ids[topic] and origin.topic_id not in ("", topic_ids[topic]):
            cause = f"the topic {topic} was recreated"
        elif gone_to > origin.offset:
            cause = f"retention removed offsets {origin.offset} to {gone_to - 1} of {partition}"
        else:
            continue
        if not (starts_ms and reaches_back(cluster, partition, kept, starts_ms)):
            yield cause


def reaches_back(cluster: Cluster, partition: str, kept_from: int, starts_ms: int) -> bool:
    """Only a record from before `starts` shows that those which are gone were older too."""
    if starts_ms > now_ms():
        return True
    end = cluster.ends([partition]).get(partition, kept_from)
    return cluster.offset_at(partition, starts_ms, end) > kept_from
