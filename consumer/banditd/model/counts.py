"""Counts per period of impression time and per arm, in bounded space.

A `counts` array has the axes (..., period, arm, column). Leading axes hold experiments in the
daemon and seeds in the simulator, so that both run the same code on many at once.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

COLUMNS = 5
IMPRESSIONS, CONVERSIONS, REWARD, SQUARES, DELAYS = range(COLUMNS)  # squared rewards; delays in ms

# A period is at most this share of its age, so a year takes about 150 of them.
_WIDTH_PER_AGE = 1 / 4
_NARROWEST_MS = 1
MILLION = 1e6


@dataclass(frozen=True)
class Amounts:
    """Amounts to add to one experiment's counts, in any order. A correction is negative."""

    times_ms: Ints  # of the impression
    arms: Ints
    counts: Floats  # (row, column)

    def shown_ms(self) -> Ints:
        return np.unique(self.times_ms[self.counts[:, IMPRESSIONS] > 0])


@dataclass(frozen=True)
class History:
    starts_ms: Ints  # ascending; a period lasts until the next one starts
    counts: Floats

    def before(self, time_ms: int) -> "History":
        """The periods that start before `time_ms`."""
        kept = int(np.searchsorted(self.starts_ms, time_ms))
        return History(self.starts_ms[:kept], self.counts[..., :kept, :, :])

    def faded(self, half_life_ms: int | None, now_ms: int) -> Floats:
        """The counts, halved for each half-life by which they are older than the newest."""
        if not (half_life_ms and len(self.starts_ms)):
            return self.counts
        newest_ms = min(now_ms, int(self.starts_ms[-1]))
        ages_ms = np.abs(newest_ms - self.starts_ms) * (1 - _WIDTH_PER_AGE / 3)  # at the middle
        return self.counts * np.exp2(-np.minimum(ages_ms / half_life_ms, 100))[:, None, None]

    def keeping(self, firsts: Ints) -> "History":
        """Merges each period into the last of these that starts before it."""
        counts = self.counts.copy()
        for merged in np.setdiff1d(np.arange(len(self.starts_ms)), firsts)[::-1]:
            counts[..., merged - 1, :, :] += counts[..., merged, :, :]
        return History(self.starts_ms[firsts], counts[..., firsts, :, :])


def coarsened(history: History, now_ms: int, pinned_ms: int | None = None) -> History:
    return history.keeping(period_boundaries(history.starts_ms, now_ms, pinned_ms))


def period_boundaries(times_ms: Ints, now_ms: int, pinned_ms: int | None = None) -> Ints:
    """Indices of the ascending `times_ms` that start a period.

    Periods are cells of a power-of-two grid that coarsens with age, so they only ever merge.
    None spans `pinned_ms`.
    """
    newest_ms = min(now_ms, int(times_ms[-1]))
    widest = np.maximum(np.abs(newest_ms - times_ms) * _WIDTH_PER_AGE, _NARROWEST_MS)
    shift = np.log2(widest).astype(np.int64)
    cells = times_ms >> shift
    starts = np.ones(len(times_ms), dtype=bool)
    starts[1:] = cells[:-1] != times_ms[1:] >> shift[:-1]
    if pinned_ms is not None:
        starts[1:] |= (times_ms[:-1] < pinned_ms) & (times_ms[1:] >= pinned_ms)
    return np.flatnonzero(starts)


def gather(rows: Amounts, arm_count: int, now_ms: int, pinned_ms: int | None = None) -> History:
    """Sums rows into periods."""
    shown_ms = rows.shown_ms()
    if not len(shown_ms):
        return History(shown_ms, np.zeros((0, arm_count, COLUMNS)))
    # Only impressions start periods: a late conversion then finds the one that its own joined.
    starts_ms = shown_ms[period_boundaries(shown_ms, now_ms, pinned_ms)]
    return History(starts_ms, by_period(rows, arm_count, starts_ms))


def by_period(rows: Amounts, arm_count: int, starts_ms: Ints) -> Floats:
    cells = np.searchsorted(starts_ms[1:], rows.times_ms, side="right") * arm_count + rows.arms
    return add_up(cells, rows.counts, len(starts_ms) * arm_count).reshape(-1, arm_count, COLUMNS)


def add_up(cells: Ints, amounts: Floats, size: int) -> Floats:
    """Sums (row, column) into (cell, column)."""
    columns = list(amounts.T)
    columns[REWARD] = millionths(columns[REWARD])
    sums = np.stack([np.bincount(cells, column, size) for column in columns], axis=-1, dtype=float)
    sums[:, REWARD] /= MILLION
    return sums


def millionths(values: Floats) -> Floats:
    """Money becomes whole numbers, whose sum is exact, and so the same in any order."""
    scaled = values * MILLION
    whole = np.rint(scaled)
    return np.where(whole / MILLION == values, whole, scaled)
