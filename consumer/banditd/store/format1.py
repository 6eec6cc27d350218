"""Opens what release 0.1.0 stored: format 1.

Its catalog is rewritten once, and each ledger is moved by the shard's first owner. Its units are
keyed by the id's hash XOR a salt of the experiment, so they can be looked up but not listed. They
stay where they are until they can no longer matter, and are recalled when their ids come again.
"""

import dataclasses
import struct
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from banditd.counting.counts import DAY_MS, Counts
from banditd.counting.rows import (
    ANY_EXPERIMENT,
    Conversions,
    Impressions,
    Keyed,
    Rows,
    resend_keys,
)
from banditd.counting.rules import Rules
from banditd.counting.table import Hashes, Numbers, combined, find, matches
from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry, Format1
from banditd.model.counts import Ints
from banditd.store import scripts
from banditd.store.connection import Command, Store, script

_ARMS = 512  # a ledger row is six doubles: time in ms x 512 + arm, then the amounts
_NO_ARM = 511  # a unit is an arm and a time (2 + 6 bytes), then a time and a value (6 + 8) each
_LONGEST_GRACE_MS = 3_600_000
_FIELDS_PER_READ = 2000


class _Entry(Entry, frozen=True):
    incarnation: int = 0


class _Catalog(Struct):
    revision: int
    entries: dict[str, _Entry]


def upgrade_catalog(stored: bytes) -> Catalog:
    """Under the next revision, so that storing it fences out the replicas of 0.1.0."""
    old, entries = msgspec.json.decode(stored, type=_Catalog), {}
    for number, (name, entry) in enumerate(old.entries.items(), 1):
        fields, window_ms = msgspec.structs.asdict(entry), entry.definition.window_ms
        memory_ms = window_ms + min(window_ms, _LONGEST_GRACE_MS) + entry.definition.clock_skew_ms
        place = Format1(fields.pop("incarnation"), memory_ms)
        entries[name] = replace(Entry(**fields), number=number, format_1=place)
    return Catalog(old.revision + 1, entries, old.revision + 1)


def keep_units(store: Store, shard: int) -> list[str]:
    """Names the tables of units, and stops any replica of 0.1.0 from dropping them."""
    tables = store.one(*script(scripts.KEEP_UNITS, [store.key(shard, "deadlines")]))
    return [name.decode() for name in tables]


def ledger_key(store: Store, entry: Entry) -> str:
    assert entry.format_1
    return store.key(store.shard_of(entry), f"ledger:{entry.format_1.incarnation}:{entry.name}")


def read_ledgers(store: Store, entries: list[Entry]) -> dict[int, Counts]:
    """Those that have not been moved yet, by experiment."""
    entries, found = [entry for entry in entries if entry.format_1], {}
    replies = store.run([("GET", ledger_key(store, entry)) for entry in entries])
    for entry, ledger in zip(entries, replies, strict=True):
        if ledger:
            table = np.frombuffer(ledger, "<f8").reshape(-1, 6)
            times_ms, arms = np.divmod(table[:, 0].astype(np.int64), _ARMS)
            counts = Counts.of(len(table), time_ms=times_ms, arm=arms, amounts=table[:, 1:])
            found[entry.number] = counts.nonzero()
    return found


class Units:
    def __init__(self, store: Store, shard: int, entries: list[Entry]) -> None:
        self._store, self._shard = store, shard
        self._entries = sorted(filter(lambda e: e.format_1, entries), key=lambda e: e.number)
        self._rules = Rules(self._entries)
        places = [(entry.name, entry.format_1) for entry in self._entries if entry.format_1]
        salts = [xxh3_64_intdigest(name.encode(), place.incarnation) for name, place in places]
        self._salts = np.array(salts, dtype=np.uint64)
        self._memories_ms = np.array([place.memory_ms for _, place in places])
        self.tables = keep_units(store, shard)

    def waiting_moved(self) -> list[Command]:
        """The writes that file 0.1.0's count of waiting conversions under its last day."""
        state, clocks, days = map(self._key, ("state", "clocks", "waiting"))
        waiting, (*_, clock_ms) = self._store.run(
            [("HGET", state, "waiting"), ("ZRANGE", clocks, -1, -1, "WITHSCORES")]
        )
        return [
            ("HDEL", state, "waiting", *(f"waiting:{table}" for table in self.tables)),
            ("HINCRBY", days, int(float(clock_ms)) // DAY_MS, int(waiting or 0)),
        ]

    def removal(self) -> list[Command]:
        return [("UNLINK", key) for key in (*self.tables, self._key("deadlines"))]

    def recall(self, new: Rows) -> Rows:
        """The units that these rows may bear on, as rows that have been counted already."""
        if not (self.tables and self._entries):
            return Rows()
        ids, ranks, places = map(np.concatenate, zip(*self._wanted(new), strict=True))
        once = np.unique(combined(ids, places), return_index=True)[1]
        impressions, conversions = [], []
        for i, unit in self._read(ids[once] ^ self._salts[places[once]], places[once]):
            at = once[i]
            shown, converted = _parse(unit, self._entries[places[at]])
            whose = ids[at], ranks[at], self._rules.numbers[places[at]]
            impressions += [(*whose, *each) for each in shown]
            conversions += [(*whose, *each) for each in converted]
        return _rows(impressions, conversions).each(Keyed.by_id)

    def _key(self, name: str) -> str:
        return self._store.key(self._shard, name)

    def _wanted(self, new: Rows) -> Iterator[tuple[Hashes, Numbers, Ints]]:
        for named in (new.impressions, new.conversions):
            places, found = find(self._rules.numbers, named.experiment)
            yield named.id[found], named.rank[found], places[found]
        shared = new.conversions[new.conversions.experiment == ANY_EXPERIMENT]
        for goals in (self._rules.metrics[0].goal, self._rules.metrics[0].refunds):
            order = np.argsort(goals)
            rows, places = matches(goals[order], shared.goal)
            yield shared.id[rows], shared.rank[rows], order[places]
        for linked in (new.backlinks, new.backlinks.reversed()):
            rows, places = np.indices((len(linked), len(self._entries))).reshape(2, -1)
            yield linked.id[rows], linked.rank[rows], places

    def _read(self, units: Hashes, places: Ints) -> Iterator[tuple[int, bytes]]:
        for table in self.tables:
            chosen = np.flatnonzero(self._memories_ms[places] == int(table.split(":")[-2]))
            for start in range(0, len(chosen), _FIELDS_PER_READ):
                some = chosen[start : start + _FIELDS_PER_READ]
                found = self._store.one("HMGET", table, *units[some].view("V8").tolist())
                yield from ((i, unit) for i, unit in zip(some, found, strict=True) if unit)


def with_resends_known(new: Rows, recalled: Rows) -> Rows:
    """0.1.0 kept no event ids, so a copy of one of its conversions is known by time and value."""
    rows, old = new.conversions, recalled.conversions
    if not len(old):
        return new
    keys = resend_keys(rows.time_ms, np.nan_to_num(rows.value, nan=1))  # it stored none as 1
    resent = np.isin(combined(rows.id, keys), combined(old.id, old.resend_key))
    rows = dataclasses.replace(rows, resend_key=np.where(resent, keys, rows.resend_key))
    return dataclasses.replace(new, conversions=rows)


def _parse(
    unit: bytes, entry: Entry
) -> tuple[list[tuple[int, int]], list[tuple[int, float, float]]]:
    """Its impression, if any; and each conversion's time, value, and the value to count."""
    arm, shown_ms = int.from_bytes(unit[:2], "little"), int.from_bytes(unit[2:8], "little")
    first_ms = shown_ms - entry.definition.clock_skew_ms
    last_ms = shown_ms + entry.definition.window_ms
    conversions, converted = [], False
    for packed_ms, value in struct.iter_unpack("<6sd", unit[8:]):
        time_ms = int.from_bytes(packed_ms, "little")
        timely = arm != _NO_ARM and first_ms <= time_ms <= last_ms
        # Only the first value was added to the counts, so no other may ever be taken from them.
        conversions.append((time_ms, value, 0.0 if timely and converted else value))
        converted |= timely
    return [] if arm == _NO_ARM else [(shown_ms, arm)], conversions


def _rows(impressions: list[tuple[Any, ...]], conversions: list[tuple[Any, ...]]) -> Rows:
    whose = "id", "rank", "experiment", "time_ms"
    shown = dict(zip((*whose, "arm"), zip(*impressions, strict=True), strict=False))
    bought = dict(zip((*whose, "sent", "value"), zip(*conversions, strict=True), strict=False))
    keys = resend_keys(np.array(bought.get("time_ms", ())), np.array(bought.pop("sent", ())))
    return Rows(
        Impressions.of(len(impressions), **shown),
        Conversions.of(len(conversions), **bought, goal=1, own=True, resend_key=keys),
    )
