"""Where to resume each partition, or what was lost if it cannot be resumed."""

import logging
from dataclasses import dataclass

from banditd.errors import Unavailable
from banditd.kafka.cluster import Cluster, locate
from banditd.kafka.scan import resume_offsets
from banditd.store.checkpoints import Checkpoint, Checkpoints
from banditd.store.connection import Store
from banditd.store.notices import set_notice

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resumption:
    start: Checkpoint
    gap: str | None = None  # what stands between the stored checkpoint and `start`
    fresh: bool = False  # some shard has counted none of the partition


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
    ends |= _truncations(cluster, partitions, shards)
    return {
        partition: _plan(
            [shard.get(partition) for shard in shards],
            Checkpoint(starts[partition], -1, ids[locate(partition).topic]),
            ends[partition],
        )
        for partition in starts.keys() & ends.keys()
    }


def announce(store: Store, partition: str, plan: Resumption, *, counted_before: bool) -> None:
    """Says what was lost, in the log and for good in the status."""
    if plan.fresh and counted_before:
        log.warning("Redis has lost the counts of %s: rebuilding them from Kafka", partition)
    if plan.gap:
        text = f"{partition} is halted: {plan.gap}. To go on, run `banditd skip-lost`."
    elif plan.fresh and plan.start.offset:
        text = (
            f"{partition} was first read from offset {plan.start.offset}: retention had removed"
            " the records before it, so counts rebuilt from Kafka are partial."
        )
    else:
        if plan.fresh:
            log.info("%s is read from its start; retention has removed nothing", partition)
        return
    log.warning("%s", text)
    set_notice(store, partition, text)


def _truncations(
    cluster: Cluster, partitions: list[str], shards: list[Checkpoints]
) -> dict[str, int]:
    """Where the log that we read ends, if a new leader lacked its tail and wrote another."""
    doubtful = {}
    for partition, epoch in cluster.leader_epochs(partitions).items():
        highest = max((shard[partition] for shard in shards if partition in shard), default=None)
        if highest and 0 <= highest.leader_epoch < epoch:
            doubtful[partition] = highest.offset, highest.leader_epoch
    return {p: end for p, end in resume_offsets(cluster, doubtful).items() if end < doubtful[p][0]}


def _plan(shards: list[Checkpoint | None], first: Checkpoint, end: int) -> Resumption:
    stored = sorted(filter(None, shards))
    if not stored:
        return Resumption(first, fresh=True)
    lowest, highest = stored[0], stored[-1]
    if first.topic_id and any(each.topic_id not in ("", first.topic_id) for each in stored):
        cause = f"the topic was recreated, and the old one had been read to offset {lowest.offset}"
        return Resumption(first, cause)
    if highest.offset > end:
        cause = f"Kafka lost offsets {end} to {highest.offset - 1} after they were counted"
        return Resumption(first._replace(offset=end), cause)
    if lowest.offset < first.offset:
        lost = f"offsets {lowest.offset} to {first.offset - 1}"
        return Resumption(first, f"retention removed {lost} before they were read")
    if None in shards:
        return Resumption(first, fresh=True)
    return Resumption(lowest._replace(topic_id=first.topic_id))
