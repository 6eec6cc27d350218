"""An experiment's counts: one Redis string of rows that add up.

A row is six doubles: impression time in ms x 512 + arm, impressions, conversions, reward, squared
reward and delay in ms. Ingest only appends, which costs one command per experiment and batch. Any
replica may replace the rows with their sums per period.
"""

import secrets

import numpy as np

from banditd.experiments.catalog import Entry
from banditd.model.counts import COLUMNS, Amounts, History
from banditd.store import scripts
from banditd.store.connection import Command, Store, script

ARMS = 512
_ROW_BYTES = 8 * (1 + COLUMNS)
_SPARE_BYTES = 4096
_MARKS_PER_CALL = 1000


def read_marks(store: Store, entries: list[Entry]) -> dict[str, bytes]:
    """By experiment, a value that changes whenever its counts do."""
    shards: dict[int, list[Entry]] = {}
    for entry in entries:
        shards.setdefault(store.shard_of(entry), []).append(entry)
    groups = [
        group[start : start + _MARKS_PER_CALL]
        for group in shards.values()
        for start in range(0, len(group), _MARKS_PER_CALL)
    ]
    replies = store.run([script(scripts.MARKS, [*map(store.ledger_key, g)]) for g in groups])
    return {
        entry.name: mark
        for group, marks in zip(groups, replies, strict=True)
        for entry, mark in zip(group, marks, strict=True)
    }


def read_ledgers(store: Store, entries: list[Entry]) -> list[bytes]:
    return [reply or b"" for reply in store.run([("GET", store.ledger_key(e)) for e in entries])]


def to_rows(ledger: bytes) -> Amounts:
    table = np.frombuffer(ledger, "<f8").reshape(-1, 1 + COLUMNS)
    if not np.isfinite(table).all():
        raise FloatingPointError("a stored count is not a finite number")
    cells = table[:, 0].astype(np.int64)
    return Amounts(cells // ARMS, cells % ARMS, table[:, 1:])


def compaction(store: Store, entry: Entry, ledger: bytes, history: History) -> Command | None:
    """The command that shortens a ledger to its `history`, if that is worth a write."""
    if len(ledger) < history.counts.size // COLUMNS * _ROW_BYTES * 3 // 2 + _SPARE_BYTES:
        return None
    rows = history.rows()
    table = np.zeros((len(rows.arms) + 1, 1 + COLUMNS), "<f8")
    table[0, 0] = secrets.randbits(40) * ARMS  # counts nothing; tells this version from others
    table[1:, 0] = rows.times_ms * ARMS + rows.arms
    table[1:, 1:] = rows.counts
    ends = ledger[:_ROW_BYTES], ledger[-_ROW_BYTES:]
    return script(scripts.COMPACT, [store.ledger_key(entry)], len(ledger), *ends, table.tobytes())
