"""Where the counts began in each partition, which tells whether Kafka still has their records."""

from typing import NamedTuple

import msgspec

from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.store.checkpoints import Checkpoints
from banditd.store.connection import Store

# A field is a partition, for the experiments that were there when it was first read; or a
# partition, a space and a number, for an experiment that read its history.
_KEY = "origins"


class Origin(NamedTuple):
    offset: int = 0
    topic_id: str = ""
    last_number: int = 0  # of the experiments that it holds for


def note_first_reading(
    store: Store, last_number: int, starts: Checkpoints, shards: list[Checkpoints]
) -> None:
    store.run(
        [
            ("HSET", store.key(shard, _KEY), p, _encode(at.offset, at.topic_id, last_number))
            for shard, reached in enumerate(shards)
            for p, at in starts.items()
            if p not in reached
        ]
    )


def note_history(store: Store, entry: Entry, partition: str, offset: int, topic_id: str) -> None:
    key, field = store.key(store.shard_of(entry), _KEY), f"{partition} {entry.number}"
    store.one("HSET", key, field, _encode(offset, topic_id, entry.number))


def read_origins(store: Store, entry: Entry, partitions: list[str]) -> dict[str, Origin]:
    stored, origins = _read(store, store.shard_of(entry)), {}
    for partition in partitions:
        known = [Origin(*entry.since.get(partition, (0, "")))]
        first = stored.get(f"{partition} {entry.number}") or stored.get(partition)
        if first and entry.number <= first.last_number:
            # An offset in an earlier topic of this name says nothing about this one.
            known = [first, *(each for each in known if each.topic_id in ("", first.topic_id))]
        origins[partition] = max(known)
    return origins


def drop_unused_origins(store: Store, catalog: Catalog, shard: int) -> None:
    used = {"", *(str(entry.number) for entry in catalog.counted)}
    if unused := [field for field in _read(store, shard) if field.partition(" ")[2] not in used]:
        store.one("HDEL", store.key(shard, _KEY), *unused)


def _read(store: Store, shard: int) -> dict[str, Origin]:
    stored = store.one("HGETALL", store.key(shard, _KEY))
    return {field.decode(): msgspec.json.decode(v, type=Origin) for field, v in stored.items()}


def _encode(offset: int, topic_id: str, last_number: int) -> bytes:
    return msgspec.json.encode(Origin(offset, topic_id, last_number))
