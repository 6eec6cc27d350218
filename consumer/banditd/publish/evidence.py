"""An experiment's counts in a form that fits a Kafka header, and what a rebuild lacks of them."""

import zlib
from dataclasses import replace

import msgspec
import numpy as np
from msgspec import Struct

from banditd.counting.counts import Counts
from banditd.counting.table import Hashes, combined, firsts
from banditd.model.counts import (
    COLUMNS,
    CONVERSIONS,
    IMPRESSIONS,
    Floats,
    Ints,
    Mask,
    add_up,
    changes_of_split,
)
from banditd.store.ledger import ROW_BYTES, to_bytes, to_counts

EVIDENCE_HEADER = "banditd.evidence"

# Compaction keeps only the last record, so every allocation carries these bytes.
_WANTED_BYTES = 64 << 10
# A period is 2**level ms long.
_USUAL_LEVEL = 22  # 70 minutes; a young experiment has shorter ones
_TOP_LEVEL = 42  # all of 1970 to 2109


class Grid(Struct, frozen=True, array_like=True):
    """Periods that are up to half as long as they are old.

    Each holds whole periods of a ledger and of any earlier grid, so two sets of counts can be
    compared on it however they were summed before.
    """

    newest_ms: int = 0
    lowest_level: int = 0

    def including(self, counts: Counts, now_ms: int) -> "Grid":
        newest_ms = min(int(counts.time_ms.max(initial=0)), now_ms)
        return Grid(max(self.newest_ms, newest_ms), self.lowest_level)

    def ends_ms(self, times_ms: Ints) -> Ints:
        """The end of the period that each time is in. Times in the future are in the last one."""
        times_ms, places = np.unique(times_ms.clip(0, self.newest_ms), return_inverse=True)
        levels = np.arange(self.lowest_level + 1, _TOP_LEVEL + 1)[:, None]
        old_enough = self.newest_ms - (times_ms >> levels << levels) >= 2 << levels
        level = self.lowest_level + old_enough.sum(axis=0)
        ends_ms: Ints = ((times_ms >> level) + 1 << level)[places]
        return ends_ms


class Evidence(Struct, frozen=True, array_like=True):
    number: int  # the experiment's
    serial: int  # rises with each save
    read_to_ms: int  # every record that reached Kafka before this is in the counts
    topic_ids: dict[str, str]  # as first seen: a recreated topic has lost its records
    grid: Grid
    packed: bytes

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @property
    def counts(self) -> Counts:
        planes = np.frombuffer(zlib.decompress(self.packed), np.uint8).reshape(ROW_BYTES, -1)
        return to_counts(planes.T.tobytes())


def condensed(counts: Counts, earlier: Grid, now_ms: int) -> tuple[Grid, bytes]:
    """Sums by period, with longer periods where that is needed to keep them small."""
    counts = counts.nonzero()
    newest_ms = earlier.including(counts, now_ms).newest_ms
    span_ms = newest_ms - int(counts.time_ms.min(initial=newest_ms))
    level = max(earlier.lowest_level, min((span_ms // 128).bit_length(), _USUAL_LEVEL))
    sums = counts
    while True:
        grid = Grid(newest_ms, level)
        sums = sums.summed(grid.ends_ms(sums.time_ms))
        small = len(sums) * ROW_BYTES <= _WANTED_BYTES or len(_pack(sums)) <= _WANTED_BYTES
        if small or level == _TOP_LEVEL:
            return grid, _pack(_on_grid(counts, grid))
        level += 1


def _on_grid(counts: Counts, grid: Grid) -> Counts:
    """Adjusted where a period of the grid spans a change of the split."""
    if not len(counts):
        return counts
    times_ms, rows = np.unique(counts.time_ms), counts.of_metric(0)
    starts_ms = times_ms[firsts(grid.ends_ms(times_ms))]
    shown_ms = rows.shown_ms()
    changes_ms = (
        shown_ms[changes_of_split(rows, counts.arm_count, shown_ms)] if len(shown_ms) else shown_ms
    )
    apart_ms = np.union1d(starts_ms, changes_ms)
    return counts.merged(apart_ms, apart_ms.searchsorted(starts_ms))


def shortfall(evidence: Evidence, rebuilt: Counts, window_ms: int, now_ms: int) -> Counts:
    """The rows to add to a partial rebuild, so that no period has less than was saved of it."""
    saved, rebuilt = evidence.counts, rebuilt.nonzero()
    both = Counts.joined([saved, rebuilt])
    ends_ms = evidence.grid.including(both, now_ms).ends_ms(both.time_ms)
    trials = combined(ends_ms, both.segment, both.arm)
    _, heads, cells = np.unique(
        combined(trials, both.metric), return_index=True, return_inverse=True
    )
    signs = np.repeat([1, -1], [len(saved), len(rebuilt)])
    lacking = add_up(cells, both.amounts * signs[:, None], len(heads))

    # Someone whose first visit is gone starts a second trial in the rebuild. In a period that was
    # over and done with at the save, that is what more trials mean, and the saved counts stand.
    settled = ends_ms[heads] + window_ms <= evidence.read_to_ms
    doubled = np.isin(trials[heads], trials[heads][settled & (lacking[:, IMPRESSIONS] < 0)])
    # Rewards and delays go with their conversions.
    deciding = np.where(np.arange(COLUMNS) == IMPRESSIONS, IMPRESSIONS, CONVERSIONS)
    taken = (lacking[:, deciding] > 0) | doubled[:, None]
    added = replace(both[heads], amounts=np.where(taken, lacking, 0))
    return replace(
        added, adjustments=_adjustments(added, both[heads], trials[heads], heads < len(saved))
    ).nonzero()


def _adjustments(added: Counts, whole: Counts, trials: Hashes, saved: Mask) -> Floats:
    """Trials that come from an adjusted period earn at its adjusted rates."""
    _, cells = np.unique(trials, return_inverse=True)
    part, total = (np.bincount(cells, each.amounts[:, IMPRESSIONS]) for each in (added, whole))
    shares = (part / np.maximum(total, 1))[cells, None]
    adjusted = (saved & whole.adjustments.any(axis=1))[:, None] & (shares > 0)
    wanted = (whole.amounts + whole.adjustments) * shares - added.amounts
    return np.where(adjusted, wanted, 0).astype(added.adjustments.dtype)


def _pack(counts: Counts) -> bytes:
    """Like bytes are put side by side, where they compress well."""
    rows = to_bytes(counts[np.lexsort((counts.time_ms, counts.arm, counts.metric))])
    return zlib.compress(np.frombuffer(rows, np.uint8).reshape(-1, ROW_BYTES).T.tobytes(), 1)
