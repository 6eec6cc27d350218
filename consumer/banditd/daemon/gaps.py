"""Where to resume each partition, or what was lost if it cannot be resumed."""

from dataclasses import dataclass

from banditd.errors import Unavailable
from banditd.kafka.cluster import Cluster, locate
from banditd.store.progress import Checkpoint, Checkpoints


@dataclass(frozen=True)
class Resumption:
    start: Checkpoint
    gap: str | None = None  # what stands between the stored checkpoint and `start`
    partial: bool = False  # never read before, and no longer whole


def plan_resumptions(
    cluster: Cluster, partitions: list[str], shards: list[Checkpoints]
) -> dict[str, Resumption]:
    """Partitions that have no leader just now are left out."""
    if not partitions:
        return {}
    ids = cluster.topic_ids(sorted({locate(partition).topic for partition in partitions}))
    starts, ends = cluster.starts(partitions), cluster.ends(partitions)
    if not starts.keys() & ends.keys():
        raise Unavailable("none of this replica's partitions has a leader")
    return {
        partition: _plan(
            [shard.get(partition) for shard in shards],
            Checkpoint(starts[partition], -1, ids[locate(partition).topic]),
            ends[partition],
        )
        for partition in starts.keys() & ends.keys()
    }


def _plan(shards: list[Checkpoint | None], first: Checkpoint, end: int) -> Resumption:
    stored = sorted(filter(None, shards))
    if not stored:
        return Resumption(first, partial=first.offset > 0)
    lowest, highest = stored[0], stored[-1]
    if first.topic_id and any(each.topic_id not in ("", first.topic_id) for each in stored):
        return Resumption(
            first, f"the topic was recreated; the old one was read to {lowest.offset}"
        )
    if highest.offset > end:
        return Resumption(first, f"the log ends at {end}, but was read to {highest.offset}")
    if lowest.offset < first.offset:
        lost = f"offsets {lowest.offset} to {first.offset - 1}"
        return Resumption(first, f"retention removed {lost} before they were read")
    if None in shards:
        return Resumption(first, partial=first.offset > 0)
    return Resumption(lowest._replace(topic_id=first.topic_id))
