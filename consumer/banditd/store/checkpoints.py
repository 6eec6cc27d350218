"""How far each partition has been appended to the logs, in offsets and in time."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from banditd.store import scripts
from banditd.store.connection import Store, script


class Checkpoint(NamedTuple):
    offset: int  # of the next record to read
    leader_epoch: int
    topic_id: str  # empty where the broker does not tell

    def encode(self) -> str:
        return f"{self.offset} {self.leader_epoch} {self.topic_id}"

    @classmethod
    def decode(cls, stored: bytes) -> "Checkpoint":
        offset, leader_epoch, topic_id = stored.decode().split(" ")
        return cls(int(offset), int(leader_epoch), topic_id)


Checkpoints = dict[str, Checkpoint]  # by "topic:partition"


class Job(Struct, frozen=True):
    """Records that were passed before these experiments were known, and must be read for them."""

    numbers: tuple[int, ...]
    start: int
    offset: int
    end: int


class Coverage(Struct, frozen=True):
    """Which experiments one partition has been read for, in one shard."""

    number: int = 0  # all up to this one, but for the jobs
    jobs: tuple[Job, ...] = ()

    def encode(self) -> str:
        return msgspec.json.encode(self).decode() if self.number else ""

    @classmethod
    def decode(cls, stored: bytes) -> "Coverage":
        return msgspec.json.decode(stored, type=cls)


def read_checkpoints(store: Store) -> list[Checkpoints]:
    """One set for each shard."""
    replies = store.run([("HGETALL", store.key(shard, "offsets")) for shard in store.shards])
    return [{p.decode(): Checkpoint.decode(c) for p, c in reply.items()} for reply in replies]


def register_partitions(store: Store, partitions: list[str]) -> None:
    keys = [store.key(shard, "clocks") for shard in store.shards]
    store.run([script(scripts.REGISTER, [key], *partitions) for key in keys])


def read_coverage(store: Store) -> list[dict[str, Coverage]]:
    replies = store.run([("HGETALL", store.key(shard, "history")) for shard in store.shards])
    return [{p.decode(): Coverage.decode(c) for p, c in reply.items()} for reply in replies]


def read_appended_clocks(store: Store, partitions: list[str]) -> dict[str, int]:
    """Every record that reached a partition before its clock is in every shard's log."""
    keys = [store.key(shard, "clocks") for shard in store.shards]
    replies = store.run([("ZMSCORE", key, *partitions) for key in keys])
    return {
        partition: min(int(float(clock or 0)) for clock in clocks)
        for partition, *clocks in zip(partitions, *replies, strict=True)
    }
