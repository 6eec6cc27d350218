"""An experiment's counts: one Redis string of rows that add up, with the columns of `Counts`.

The owner only appends, which costs one command for each experiment in a batch. Any replica may
replace the rows with their sums per period.
"""

import secrets
from dataclasses import replace

import numpy as np

from banditd.counting.counts import Counts
from banditd.counting.table import firsts
from banditd.experiments.entry import Entry
from banditd.model.counts import Ints
from banditd.store import format1, scripts
from banditd.store.connection import Command, Store, script

_ROW = np.dtype([(name, kind) for name, kind in Counts.dtypes().items() if name != "experiment"])
ROW_BYTES = _ROW.itemsize
_SPARE_ROWS = 80
_MARKS_PER_CALL = 1000


def key_of(store: Store, shard: int, number: int) -> str:
    return store.key(shard, f"counts:{number}")


def ledger_key(store: Store, entry: Entry) -> str:
    return key_of(store, store.shard_of(entry), entry.number)


def additions(store: Store, shard: int, counts: Counts) -> list[Command]:
    counts = counts[np.argsort(counts.experiment)]
    packed, starts = to_bytes(counts), np.flatnonzero(firsts(counts.experiment))
    bounds = (np.append(starts, len(counts)) * ROW_BYTES).tolist()
    return [
        ("APPEND", key_of(store, shard, number), packed[start:stop])
        for number, start, stop in zip(
            counts.experiment[starts].tolist(), bounds, bounds[1:], strict=False
        )
    ]


def read_marks(store: Store, entries: list[Entry]) -> dict[str, bytes]:
    """By experiment, a value that changes whenever its counts do."""
    shards: dict[int, list[Entry]] = {}
    for entry in entries:
        shards.setdefault(store.shard_of(entry), []).append(entry)
    groups = [
        (shard, group[start : start + _MARKS_PER_CALL])
        for shard, group in shards.items()
        for start in range(0, len(group), _MARKS_PER_CALL)
    ]
    replies = store.run(
        [script(scripts.MARKS, [key_of(store, s, e.number) for e in group]) for s, group in groups]
    )
    return {
        entry.name: mark
        for (_, group), marks in zip(groups, replies, strict=True)
        for entry, mark in zip(group, marks, strict=True)
    }


def read_ledgers(store: Store, entries: list[Entry]) -> list[bytes]:
    # The old ledgers first: if the owner moves one meanwhile, it is then found in its new place.
    unmoved = format1.read_ledgers(store, entries)
    replies = store.run([("GET", ledger_key(store, entry)) for entry in entries])
    return [
        reply or (to_bytes(unmoved[entry.number]) if entry.number in unmoved else b"")
        for entry, reply in zip(entries, replies, strict=True)
    ]


def to_bytes(counts: Counts) -> bytes:
    table = np.empty(len(counts), _ROW)
    for name in _ROW.names or ():
        table[name] = getattr(counts, name)
    return table.tobytes()


def to_counts(ledger: bytes) -> Counts:
    table = np.frombuffer(ledger, _ROW)
    counts = Counts.of(len(table), **{name: table[name] for name in _ROW.names or ()})
    if not np.isfinite(counts.amounts).all():
        raise FloatingPointError("a stored count is not a finite number")
    return counts


def compaction(
    store: Store, entry: Entry, ledger: bytes, counts: Counts, starts_ms: Ints
) -> Command | None:
    """The command that shortens a ledger to these periods, if that is worth a write."""
    # The first row counts nothing. Its time tells this version from others, and says how many
    # rows there were then.
    was = int(counts.time_ms[0]) >> 40 if len(counts) and not counts.amounts[0].any() else 0
    if len(counts) < was * 3 // 2 + _SPARE_ROWS or not len(starts_ms):
        return None
    times_ms = starts_ms[np.searchsorted(starts_ms[1:], counts.time_ms, side="right")]
    sums = replace(counts, time_ms=times_ms).summed(times_ms)
    version = Counts.of(1, time_ms=len(sums) << 40 | secrets.randbits(40))
    ends = ledger[:ROW_BYTES], ledger[-ROW_BYTES:]
    shortened = to_bytes(Counts.joined([version, sums]))
    return script(scripts.COMPACT, [ledger_key(store, entry)], len(ledger), *ends, shortened)
