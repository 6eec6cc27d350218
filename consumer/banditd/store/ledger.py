"""An experiment's counts: one Redis string of rows that add up, with the columns of `Counts`.

The owner only appends, which costs one command for each experiment in a batch. Any replica may
replace the rows with their sums per period. The rows that it replaces for the first time go,
summed by hour, to a second string, the calendar, which is kept for exports.
"""

import secrets

import numpy as np

from banditd.clock import now_ms
from banditd.counting.counts import DAY_MS, HOUR_MS, Counts
from banditd.counting.table import firsts
from banditd.experiments.entry import Entry
from banditd.model.counts import CONVERSIONS, IMPRESSIONS, Ints, affordable, by_period
from banditd.model.periods import kept_changes
from banditd.store import format1, scripts
from banditd.store.archive import read_result
from banditd.store.connection import Command, Store, script

_ROW = np.dtype([(name, kind) for name, kind in Counts.dtypes().items() if name != "experiment"])
ROW_BYTES = _ROW.itemsize
_SPARE_ROWS = 80
_FINGERPRINTS_PER_CALL = 1000
_MOST_EXPLORING_PERIODS = 1000
_HOURLY_DAYS = 35  # before the newest day; older hours are summed into days
_COMPACTIONS_PER_CALENDAR_SUM = 32


def key_of(store: Store, shard: int, number: int) -> str:
    return store.key(shard, f"counts:{number}")


def ledger_key(store: Store, entry: Entry) -> str:
    return key_of(store, store.shard_of(entry), entry.number)


def calendar_key(store: Store, entry: Entry) -> str:
    return store.key(store.shard_of(entry), f"calendar:{entry.number}")


def keys_of(store: Store, entry: Entry) -> list[str]:
    """Everything that holds the experiment's counts."""
    return [ledger_key(store, entry), calendar_key(store, entry)]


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


def read_fingerprints(store: Store, entries: list[Entry]) -> dict[str, bytes]:
    """By experiment, a value that changes whenever its counts do."""
    shards: dict[int, list[Entry]] = {}
    for entry in entries:
        shards.setdefault(store.shard_of(entry), []).append(entry)
    groups = [
        (shard, group[start : start + _FINGERPRINTS_PER_CALL])
        for shard, group in shards.items()
        for start in range(0, len(group), _FINGERPRINTS_PER_CALL)
    ]
    replies = store.run(
        [
            script(scripts.FINGERPRINTS, [key_of(store, s, e.number) for e in group])
            for s, group in groups
        ]
    )
    return {
        entry.name: fingerprint
        for (_, group), fingerprints in zip(groups, replies, strict=True)
        for entry, fingerprint in zip(group, fingerprints, strict=True)
    }


def read_ledgers(store: Store, entries: list[Entry]) -> list[bytes]:
    # The old ledgers first: if the owner moves one meanwhile, it is then found in its new place.
    unmoved = format1.read_ledgers(store, entries)
    replies = store.run([("GET", ledger_key(store, entry)) for entry in entries])
    elsewhere = {number: to_bytes(counts) for number, counts in unmoved.items()}
    for entry in entries:
        if entry.archived_ms and (result := read_result(store, entry)):
            elsewhere[entry.number] = result.ledger
    pairs = zip(entries, replies, strict=True)
    return [reply or elsewhere.get(entry.number, b"") for entry, reply in pairs]


def read_calendar(store: Store, entry: Entry) -> Counts:
    """All the counts: by hour since `hourly_from_ms`, and by day before."""
    if entry.archived_ms and (result := read_result(store, entry)):
        return to_counts(result.calendar)
    while True:
        (ledger,) = read_ledgers(store, [entry])
        calendar = store.one("GET", calendar_key(store, entry))
        first_row = store.one("GETRANGE", ledger_key(store, entry), 0, ROW_BYTES - 1)
        if not first_row or first_row == ledger[:ROW_BYTES]:  # no compaction came in between
            return _by_calendar(
                Counts.joined([to_counts(calendar or b""), _fresh(to_counts(ledger))])
            )


def hourly_from_ms(counts: Counts) -> int:
    newest_ms = min(int(counts.time_ms.max(initial=0)), now_ms())
    return (newest_ms // DAY_MS - _HOURLY_DAYS) * DAY_MS


def _by_calendar(counts: Counts) -> Counts:
    return counts.floored(np.where(counts.time_ms < hourly_from_ms(counts), DAY_MS, HOUR_MS))


def to_bytes(counts: Counts) -> bytes:
    table = np.empty(len(counts), _ROW)
    for name in _ROW.names or ():
        table[name] = getattr(counts, name)
    return table.tobytes()


def to_counts(ledger: bytes) -> Counts:
    table = np.frombuffer(ledger, _ROW)
    counts = Counts.of(len(table), **{name: table[name] for name in _ROW.names or ()})
    if not (np.isfinite(counts.amounts).all() and np.isfinite(counts.adjustments).all()):
        raise FloatingPointError("a stored count is not a finite number")
    if not counts.adjustments.any():
        return counts
    summed_rows = _summed_rows(counts)
    sums = counts[1:summed_rows].followed_by(counts[summed_rows:])
    return Counts.joined([counts[:1], sums]) if summed_rows else counts


def compaction(
    store: Store, entry: Entry, ledger: bytes, counts: Counts, starts_ms: Ints
) -> Command | None:
    """The command that shortens a ledger to these periods, if that is worth a write."""
    summed_rows = _summed_rows(counts)
    if len(counts) < summed_rows * 3 // 2 + _SPARE_ROWS or not len(starts_ms):
        return None
    sums = _within_budget(entry, counts.at(starts_ms), starts_ms)
    # The first row counts nothing. Its time tells this version from others, and says how many
    # sums follow. Its segment counts the compactions since the calendar was summed.
    turn = (int(counts.segment[0]) + 1) % _COMPACTIONS_PER_CALENDAR_SUM if summed_rows else 1
    version = Counts.of(1, time_ms=len(sums) << 40 | secrets.randbits(40), segment=turn)
    ends = ledger[:ROW_BYTES], ledger[-ROW_BYTES:]
    shortened = to_bytes(Counts.joined([version, sums]))

    hours, write = _fresh(counts), "APPEND"
    if not turn:
        calendar = to_counts(store.one("GET", calendar_key(store, entry)) or b"")
        hours, write = Counts.joined([calendar, hours]), "SET"
    filed = write, to_bytes(_by_calendar(hours))
    return script(scripts.COMPACT, keys_of(store, entry), len(ledger), *ends, shortened, *filed)


def _within_budget(entry: Entry, sums: Counts, starts_ms: Ints) -> Counts:
    periods = by_period(sums.of_metric(0), len(entry.slots), starts_ms)
    # By the conversions and not by the clock: in a backlog they may be read after the impressions.
    converted_ms = starts_ms[periods[..., CONVERSIONS].any(axis=-1)].max(initial=0)
    definition = entry.definition
    # Further orders and refunds change a trial's reward for as long as it lasts.
    due_ms = definition.window_ms if definition.reward == "binary" else definition.remember_ms
    settled_ms = int(converted_ms) - due_ms
    pinned_ms = entry.exploration.ended_ms if entry.exploration else None
    trials, changes = periods[..., IMPRESSIONS], kept_changes(definition.policy)
    kept = affordable(starts_ms, trials, changes, now_ms(), pinned_ms, settled_ms)
    # An exploration may have ended at a start that is not on record yet.
    exploring = definition.policy == "etc" and not (entry.exploration or entry.winner)
    if len(kept) == len(starts_ms) or (exploring and len(starts_ms) < _MOST_EXPLORING_PERIODS):
        return sums
    return sums.merged(starts_ms, kept)


def _summed_rows(counts: Counts) -> int:
    """How many rows the last compaction wrote."""
    compacted = len(counts) and not (counts.amounts[0].any() or counts.adjustments[0].any())
    return 1 + (int(counts.time_ms[0]) >> 40) if compacted else 0


def _fresh(counts: Counts) -> Counts:
    """The rows that are not in the calendar yet."""
    return counts[_summed_rows(counts) :].as_counted()
