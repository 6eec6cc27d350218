"""Packs events for lua/ingest.lua."""

from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from banditd.core.catalog import Catalog
from banditd.core.counts import Ints, Mask
from banditd.events.reader import Batch
from banditd.events.routes import CONVERSION
from banditd.store import scripts
from banditd.store.connection import Command, Store, script
from banditd.store.ledger import ARMS

_NO_ARM = ARMS - 1
# Impressions this close together share a ledger row. Explore-then-commit needs their exact order.
_TICK_MS = 100

_FIRST_BUCKETS = 1 << 18  # hashes that differ modulo this never share a bucket
_ENTRY = np.dtype([("deadline_s", "<u4"), ("arm_and_time", "<u8")])

Move = tuple[str, str, str, int]  # partition, expected checkpoint, new checkpoint, clock in ms


@dataclass(frozen=True)
class Events:
    """Pairs of a record in `batch` and an experiment that it counts in."""

    batch: Batch
    records: Ints
    experiments: Ints
    arrived_ms: Ints  # by record


class Packer:
    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._store = store
        self._revision = catalog.revision
        entries = catalog.live
        definitions = [entry.definition for entry in entries]
        self.shard_of = np.array([store.shard_of(entry) for entry in entries], dtype=np.int64)
        self._ledgers = [store.ledger_key(entry) for entry in entries]
        ticks_ms = [1 if each.policy == "etc" else _TICK_MS for each in definitions]
        self._rules = [
            (each.window_ms, each.clock_skew_ms, tick_ms)
            for each, tick_ms in zip(definitions, ticks_ms, strict=True)
        ]
        self._salts = np.array(
            [xxh3_64_intdigest(entry.name.encode(), entry.incarnation) for entry in entries],
            dtype=np.uint64,
        )
        self._memory_ms = np.array([entry.memory_ms for entry in entries], dtype=np.int64)
        self._valued = np.array([each.reward == "value" for each in definitions], dtype=bool)
        self._tick_ms = np.array(ticks_ms, dtype=np.int64)

    def commands(
        self,
        shard: int,
        events: Events | None,
        moves: list[Move],
        additions: dict[str, int],
        expiry_cap_ms: int,
    ) -> list[Command]:
        packed, experiments = self._pack(events) if events else ([b""] * 5, np.zeros(0, np.int64))
        sizes = np.bincount(experiments)
        present = np.flatnonzero(sizes).tolist()
        groups = [
            (n, *self._rules[i]) for i, n in zip(present, sizes[present].tolist(), strict=True)
        ]
        header = msgspec.msgpack.encode([self._revision, expiry_cap_ms, moves, groups, additions])
        table = [self._store.key(shard, name) for name in ("state", "clocks", "units")]
        keys = [*table, self._store.key(shard, "offsets"), *(self._ledgers[i] for i in present)]
        # Upkeep goes first: it is what frees a Redis too full to take the batch.
        return [
            script(scripts.TIDY, table, expiry_cap_ms),
            script(scripts.INGEST, keys, header, *packed),
        ]

    def _pack(self, events: Events) -> tuple[list[bytes], Ints]:
        batch = events.batch
        values = np.where(self._valued[events.experiments], batch.value[events.records], 1.0)
        usable = np.flatnonzero(~np.isnan(values))
        order = usable[np.argsort(events.experiments[usable].astype(np.uint16), kind="stable")]
        records, experiments = events.records[order], events.experiments[order]
        hashes = batch.unit[records] ^ self._salts[experiments]
        arms, times_ms = batch.arm[records], batch.time_ms[records]
        ticks_ms = times_ms - times_ms % self._tick_ms[experiments]

        entries = np.empty(len(records), _ENTRY)
        deadlines_ms = events.arrived_ms[records] + self._memory_ms[experiments]
        entries["deadline_s"] = deadlines_ms // 1000 + 1
        entries["arm_and_time"] = np.where(arms == CONVERSION, _NO_ARM, arms) | times_ms << 16
        plain = (arms != CONVERSION) & _alone(hashes % _FIRST_BUCKETS)
        columns = [
            hashes.astype("<u4"),
            hashes.astype("<u8").view(np.uint8).reshape(-1, 8)[:, 2:],
            entries,
            np.where(plain, ticks_ms * ARMS + arms, -1).astype("<f8"),
            values[order].astype("<f8"),
        ]
        return [column.tobytes() for column in columns], experiments


def _alone(numbers: NDArray[np.uint64]) -> Mask:
    order = np.argsort(numbers)
    same = np.flatnonzero(np.diff(numbers[order]) == 0)
    alone = np.ones(len(numbers), dtype=bool)
    alone[order[same]] = alone[order[same + 1]] = False
    return alone
