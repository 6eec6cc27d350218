"""How far each partition has been counted, in offsets and in time."""

from typing import NamedTuple

from banditd.store import scripts
from banditd.store.connection import Store, script


class Checkpoint(NamedTuple):
    offset: int  # of the next record to count
    leader_epoch: int
    topic_id: str  # empty where the broker does not tell

    def encode(self) -> str:
        return f"{self.offset} {self.leader_epoch} {self.topic_id}"

    @classmethod
    def decode(cls, stored: bytes) -> "Checkpoint":
        offset, leader_epoch, topic_id = stored.decode().split(" ")
        return cls(int(offset), int(leader_epoch), topic_id)


Checkpoints = dict[str, Checkpoint]  # by "topic:partition"


def read_checkpoints(store: Store) -> list[Checkpoints]:
    """One set for each shard."""
    replies = store.run([("HGETALL", store.key(shard, "offsets")) for shard in store.shards])
    return [{p.decode(): Checkpoint.decode(c) for p, c in reply.items()} for reply in replies]


def register_partitions(store: Store, partitions: list[str]) -> None:
    keys = [store.key(shard, "clocks") for shard in store.shards]
    store.run([script(scripts.REGISTER, [key], *partitions) for key in keys])


def read_clocks(store: Store, partitions: list[str]) -> dict[str, int]:
    """Every record that reached a partition before its clock has been counted, in every shard."""
    if not partitions:
        return {}
    keys = [store.key(shard, "clocks") for shard in store.shards]
    replies = store.run([("ZMSCORE", key, *partitions) for key in keys])
    return {
        partition: min(int(float(clock or 0)) for clock in clocks)
        for partition, *clocks in zip(partitions, *replies, strict=True)
    }


def set_notice(store: Store, subject: str, text: str) -> None:
    """A notice is something lost, or about to be, that status goes on showing."""
    store.one("HSET", store.key(0, "notices"), subject, text)


def read_notices(store: Store) -> list[str]:
    return sorted(text.decode() for text in store.one("HVALS", store.key(0, "notices")))
