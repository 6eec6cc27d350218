"""What a shard's owner has done, as it records that beside the counts."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from banditd.store.connection import Store


class Progress(Struct, frozen=True):
    joined: int = 0  # the position of the last log entry that is counted
    clocks: dict[str, int] = {}  # every record that reached a partition before this is counted
    covered: int = 0  # experiments up to this number have all their events, but for `history`
    history: dict[int, tuple[int, int]] = {}  # by experiment: earlier records read, and to read
    remembered_bytes: int = 0  # in the owner's memory
    spare_bytes: int | None = None  # of the owner's budget; at 0, it holds events back

    def is_level(self, number: int) -> bool:
        return number <= self.covered and number not in self.history


class Slice(NamedTuple):
    last_id: int
    rows: int


class Snapshot(Struct, frozen=True):
    """The slices and the log's entries after `trimmed` hold every row. Some may be there twice."""

    slices: dict[str, Slice] = {}
    trimmed: int = 0
    horizon_ms: int = 0  # of the last whole sweep
    daily_bytes: int = 0  # what a day of events adds to the owner's memory
    kept_ms: int = 0  # how long a row lasts
    format_1_until_ms: int = 0  # when the units that release 0.1.0 left may go


def read_progress(store: Store) -> list[tuple[Progress, Snapshot]]:
    """For each shard."""
    commands = [("HMGET", store.key(s, "state"), "progress", "snapshot") for s in store.shards]
    return [decode_progress(*reply) for reply in store.run(commands)]


def decode_progress(progress: bytes | None, snapshot: bytes | None) -> tuple[Progress, Snapshot]:
    decode = msgspec.json.decode
    return decode(progress or b"{}", type=Progress), decode(snapshot or b"{}", type=Snapshot)


def read_clocks(store: Store, partitions: list[str]) -> dict[str, int]:
    """Every record that reached a partition before its clock has been counted, in every shard."""
    shards = [progress.clocks for progress, _ in read_progress(store)]
    return {p: min(clocks.get(p, 0) for clocks in shards) for p in partitions}
