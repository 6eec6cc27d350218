"""Now and then an owner sweeps its rows into slices, stores them, and trims the log.

A row that is stored twice counts once, so a sweep may stop anywhere: an old slice goes only when
new ones cover all its ids, and the log only when all slices are stored.
"""

import time
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from banditd.counting.counts import DAY_MS
from banditd.counting.people import People
from banditd.counting.rules import Rules
from banditd.store.owned import OwnedShard
from banditd_schemas.limits import MAX_LATENESS_MS

_ROWS_PER_SLICE = 64_000  # about a megabyte, which holds Redis for a millisecond or two
_ROWS_PER_ENTRY = 50  # what a log entry costs to load and to keep, beside its own rows
_FEWEST_ROWS = 200_000
# Sweeping when the log has half the snapshot's rows writes each row three times in all.
_LOG_PER_SNAPSHOT = 1 / 2
# To forget, a sweep is due for each day that passes. In a backlog that would be all the time.
_LOG_TO_FORGET = 1 / 8
_REST_S = 60


@dataclass
class _Sweep:
    last_ids: list[int]  # of the slices still to make, in descending order
    replaced: set[str]  # the slices from before it began
    joined: int
    horizon_ms: int
    daily_bytes: int = 0


class Snapshots:
    def __init__(self, stored: OwnedShard, people: People) -> None:
        self._stored, self._people = stored, people
        self._sweep: _Sweep | None = None
        self._logged_rows = 0
        self._numbers: np.ndarray | None = None
        self._begun_s = time.monotonic()

    def note(self, rows: int, entries: int) -> None:
        self._logged_rows += rows + entries * _ROWS_PER_ENTRY

    def step(self, rules: Rules, horizon_ms: int) -> bool:
        """Returns whether a sweep is under way."""
        if not self._sweep and self._is_due(rules, horizon_ms):
            self._sweep = self._begin(rules, horizon_ms)
        if not (sweep := self._sweep):
            return False
        if sweep.last_ids:
            self._store_slice(sweep, rules)
        elif self._stored.snapshot.trimmed < sweep.joined:
            self._stored.trim_log(sweep.joined)
        else:
            self._sweep = None
            done = replace(
                self._stored.snapshot,
                horizon_ms=sweep.horizon_ms,
                daily_bytes=sweep.daily_bytes,
                kept_ms=rules.longest_silence_ms + MAX_LATENESS_MS,
            )
            self._stored.commit([], snapshot=done)
        return True

    def _is_due(self, rules: Rules, horizon_ms: int) -> bool:
        snapshot = self._stored.snapshot
        stored_rows = sum(each.rows for each in snapshot.slices.values())
        if self._logged_rows >= max(stored_rows * _LOG_PER_SNAPSHOT, _FEWEST_ROWS):
            return True
        if self._numbers is None:
            self._numbers = rules.numbers
        deleted = not np.isin(self._numbers, rules.numbers).all()
        self._numbers = self._numbers if deleted else rules.numbers
        rested = time.monotonic() > self._begun_s + _REST_S
        affordable = rested or self._logged_rows >= stored_rows * _LOG_TO_FORGET
        return affordable and (deleted or horizon_ms >= snapshot.horizon_ms + DAY_MS)

    def _begin(self, rules: Rules, horizon_ms: int) -> _Sweep:
        slices = len(self._people) // _ROWS_PER_SLICE + 1
        last_ids = [(part << 64) // slices - 1 for part in range(slices, 0, -1)]
        self._people.begin_sweep()
        self._logged_rows, self._numbers, self._begun_s = 0, rules.numbers, time.monotonic()
        stored = self._stored
        return _Sweep(last_ids, set(stored.snapshot.slices), stored.progress.joined, horizon_ms)

    def _store_slice(self, sweep: _Sweep, rules: Rules) -> None:
        last_id = sweep.last_ids.pop()
        rows = self._people.sweep(last_id, rules, sweep.horizon_ms)
        day_ago_ms = sweep.horizon_ms + MAX_LATENESS_MS - DAY_MS
        for table in filter(len, rows.tables):
            recent = (table.time_ms >= day_ago_ms) & (table.time_ms < day_ago_ms + DAY_MS)
            sweep.daily_bytes += int(recent.sum()) * sum(each.itemsize for each in table.columns)
        slices = self._stored.snapshot.slices.items()
        covered = [n for n, each in slices if n in sweep.replaced and each.last_id <= last_id]
        self._stored.store_slice(rows, last_id, covered)
