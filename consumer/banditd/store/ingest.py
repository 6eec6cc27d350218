"""Packs events for lua/ingest.lua."""

from dataclasses import dataclass
from itertools import groupby

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from banditd.events.reader import Batch
from banditd.events.routes import CONVERSION
from banditd.experiments.catalog import Catalog
from banditd.model.counts import Ints, Mask
from banditd.store import scripts
from banditd.store.connection import Command, Store, script
from banditd.store.ledger import ARMS

_NO_ARM = ARMS - 1
_TABLES = 4
# Impressions this close together share a ledger row. Explore-then-commit needs their exact order.
_TICK_MS = 100

Move = tuple[str, str, str, int]  # partition, expected checkpoint, new checkpoint, clock in ms


@dataclass(frozen=True)
class Events:
    """Pairs of a record in `batch` and an experiment that it counts in."""

    batch: Batch
    records: Ints
    experiments: Ints
    arrived_ms: int


class Packer:
    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._store = store
        self._catalog = catalog
        entries = catalog.live
        definitions = [entry.definition for entry in entries]
        self.shard_of = np.array([store.shard_of(entry) for entry in entries], dtype=np.int64)
        self._ledgers = [store.ledger_key(entry) for entry in entries]
        self._salts = np.array(
            [xxh3_64_intdigest(entry.name.encode(), entry.incarnation) for entry in entries],
            dtype=np.uint64,
        )
        self._valued = np.array([each.reward == "value" for each in definitions], dtype=bool)
        ticks_ms = [1 if each.policy == "etc" else _TICK_MS for each in definitions]
        self._tick_ms = np.array(ticks_ms, dtype=np.int64)
        rules = [(each.window_ms, each.clock_skew_ms) for each in definitions]
        self._rules = np.column_stack([np.reshape(rules, (-1, 2)), self._tick_ms])
        self._memory_ms = [entry.memory_ms for entry in entries]
        self._by_memory = np.argsort(self._memory_ms, kind="stable")
        self._rank = np.argsort(self._by_memory).astype(np.uint16)

    def commands(
        self,
        shard: int,
        events: Events | None,
        moves: list[Move],
        additions: dict[str, int],
        expiry_cap_ms: int,
    ) -> list[Command]:
        columns, sizes = self._pack(events) if events else ([b""] * 5, {})
        common = [self._store.key(shard, name) for name in ("state", "clocks", "deadlines")]
        keys, families = [*common, self._store.key(shard, "offsets")], []
        for memory_ms, members in groupby(sizes, self._memory_ms.__getitem__):
            family = list(members)
            keys += self.tables(shard, memory_ms) + [self._ledgers[i] for i in family]
            families.append((memory_ms, sum(map(sizes.__getitem__, family)), len(family)))
        arrived_ms = events.arrived_ms if events else 0
        header = [self._catalog.revision, expiry_cap_ms, arrived_ms, moves, families, additions]
        tables = [key for each in self._catalog.memories_ms for key in self.tables(shard, each)]
        # Expiry goes first: it is what frees a Redis too full to take the batch.
        return [
            script(scripts.EXPIRE, common + tables, expiry_cap_ms),
            script(scripts.INGEST, keys, msgspec.msgpack.encode(header), *columns),
        ]

    def tables(self, shard: int, memory_ms: int) -> list[str]:
        return [self._store.key(shard, f"units:{memory_ms}:{i}") for i in range(_TABLES)]

    def _pack(self, events: Events) -> tuple[list[bytes], dict[int, int]]:
        """The columns, and how many events in them each experiment has, in their order."""
        batch = events.batch
        values = np.where(self._valued[events.experiments], batch.value[events.records], 1.0)
        usable = np.flatnonzero(~np.isnan(values))
        order = usable[np.argsort(self._rank[events.experiments[usable]], kind="stable")]
        records, experiments = events.records[order], events.experiments[order]
        units = batch.unit[records] ^ self._salts[experiments]
        arms, times_ms = batch.arm[records], batch.time_ms[records]
        cells = (times_ms - times_ms % self._tick_ms[experiments]) * ARMS + arms
        counts = np.bincount(self._rank[experiments])
        ranks = np.flatnonzero(counts)
        groups, sizes = self._by_memory[ranks], counts[ranks]
        columns = [
            units.astype("<u8"),
            (np.where(arms == CONVERSION, _NO_ARM, arms) | times_ms << 16).astype("<u8"),
            np.where((arms != CONVERSION) & _alone(units), cells, -1).astype("<f8"),
            values[order].astype("<f8"),
            np.column_stack([sizes, self._rules[groups]]).astype("<f8"),
        ]
        by_group = dict(zip(groups.tolist(), sizes.tolist(), strict=True))
        return [column.tobytes() for column in columns], by_group


def _alone(units: NDArray[np.uint64]) -> Mask:
    order = np.argsort(units)
    same = np.flatnonzero(np.diff(units[order]) == 0)
    alone = np.ones(len(units), dtype=bool)
    alone[order[same]] = alone[order[same + 1]] = False
    return alone
