"""Counts per period of impression time and per arm, in bounded space.

A `counts` array has the axes (..., period, arm, column). Leading axes hold experiments in the
daemon and seeds in the simulator, so that both run the same code on many at once.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from banditd.model.periods import USUAL_CHANGES, confounding, overlap, split_changes, within_budget

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

COLUMNS = 5
IMPRESSIONS, CONVERSIONS, REWARD, SQUARES, DELAYS = range(COLUMNS)  # squared rewards; delays in ms

# A period is at most this share of its age, so a year takes about 150 of them.
_WIDTH_PER_AGE = 1 / 4
_NARROWEST_MS = 1
# These bound the time and memory that finding changes in a backlog takes.
_SCANNED_ROWS, _SCANNED_CELLS = 1 << 14, 1 << 19
_MOST_RESCALING = 2  # of a cell's values; more comes only from a cell with a few conversions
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
        return History(self.starts_ms[firsts], np.add.reduceat(self.counts, firsts, axis=-3))


def coarsened(
    history: History,
    now_ms: int,
    pinned_ms: int | None = None,
    changes: int = USUAL_CHANGES,
    *,
    segmented: bool = False,
) -> History:
    """What gathering and then compacting do to a ledger. Segments come just before periods."""
    whole = History(history.starts_ms, history.counts.sum(axis=-4)) if segmented else history
    starts = _on_grid(history.starts_ms, now_ms, pinned_ms)
    apart = np.flatnonzero(starts | split_changes(whole.counts[..., IMPRESSIONS]))
    whole = whole.keeping(apart)
    trials = whole.counts[..., IMPRESSIONS]
    firsts = affordable(whole.starts_ms, trials, changes, now_ms, pinned_ms)
    merged = history.keeping(apart[firsts]) if segmented else whole.keeping(firsts)
    if len(firsts) == len(apart):
        return merged
    added = corrections(trials, whole.counts, firsts)
    added = shared_out(added, merged.counts) if segmented else added
    return History(merged.starts_ms, merged.counts + added)


def shared_out(amounts: Floats, by_segment: Floats) -> Floats:
    """Among the segments, as each has of the same column; or else as it has of the trials."""
    sizes = np.abs(by_segment)
    sizes = np.where(sizes.sum(axis=-4, keepdims=True) > 0, sizes, sizes[..., IMPRESSIONS, None])
    shares: Floats = sizes / sizes.sum(axis=-4, keepdims=True).clip(1e-300)
    return shares * amounts[..., None, :, :, :]


def affordable(
    starts_ms: Ints,
    trials: Floats,
    changes: int,
    now_ms: int,
    pinned_ms: int | None = None,
    settled_ms: int | None = None,
) -> Ints:
    """Indices of the periods that bounded state keeps. After `settled_ms`, conversions are due."""
    ages_ms = np.abs(min(now_ms, int(starts_ms[-1])) - starts_ms)
    waiting = None if settled_ms is None else starts_ms > settled_ms
    return within_budget(trials, ages_ms, _on_grid(starts_ms, now_ms, pinned_ms), changes, waiting)


def corrections(trials: Floats, counts: Floats, firsts: Ints) -> Floats:
    """What to add to periods merged at `firsts`, for the arms to compare as they did apart."""
    merged = np.add.reduceat(counts, firsts, axis=-3)
    weights = overlap(trials, firsts)
    due = -confounding(trials, counts[..., CONVERSIONS], firsts, weights)[..., None]
    # Conversions that go take their share of the cell. Those that come are partly like the arm's
    # others, since a cell may have next to none, and yet a refund or a second order.
    converted = merged[..., CONVERSIONS, None].clip(min=0)
    overall = merged.sum(axis=-3, keepdims=True)
    usual = overall / overall[..., CONVERSIONS, None].clip(min=1)
    usual[..., CONVERSIONS] = 1
    going, coming = merged / converted.clip(1e-9), (merged + usual) / (converted + 1)
    added: Floats = due * np.where(due < 0, going, coming)
    added[..., IMPRESSIONS] = 0
    if not np.allclose(counts[..., REWARD], counts[..., CONVERSIONS]):
        # The value of a conversion has baselines of its own.
        sizes = np.abs(counts[..., REWARD])
        owed = confounding(counts[..., CONVERSIONS], sizes, firsts, weights)
        whole = np.add.reduceat(sizes, firsts, axis=-2)
        scale = 1 - owed / np.where(whole > 0, whole, np.inf)
        scale = scale.clip(1 / _MOST_RESCALING, _MOST_RESCALING)
        for column, factor in ((REWARD, scale), (SQUARES, scale**2)):
            added[..., column] += (merged + added)[..., column] * (factor - 1)
    added += (merged + added) * (weights[..., None] - 1)
    added[..., np.diff(firsts, append=trials.shape[-2]) == 1, :, :] = 0
    return added


def _on_grid(times_ms: Ints, now_ms: int, pinned_ms: int | None) -> Mask:
    """Which of the ascending `times_ms` start a period, whatever the split.

    These are cells of a power-of-two grid that coarsens with age, so they only ever merge.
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
    return starts


def changes_of_split(rows: Amounts, arm_count: int, shown_ms: Ints) -> Mask:
    """Which of the rows' `shown_ms` start a new split."""
    step = 1 + len(shown_ms) // min(_SCANNED_ROWS, _SCANNED_CELLS // arm_count)
    scanned_ms, changes = shown_ms[::step], np.zeros(len(shown_ms), dtype=bool)
    cells = _cells(rows, arm_count, scanned_ms)
    trials = np.bincount(cells, rows.counts[:, IMPRESSIONS], len(scanned_ms) * arm_count)
    changes[::step] = split_changes(trials.reshape(-1, arm_count).astype(float, copy=False))
    return changes


def gather(rows: Amounts, arm_count: int, now_ms: int, pinned_ms: int | None = None) -> History:
    """Sums rows into periods, of which none spans a change of the split."""
    shown_ms = rows.shown_ms()
    if not len(shown_ms):
        return History(shown_ms, np.zeros((0, arm_count, COLUMNS)))
    # Only impressions start periods: a late conversion then finds the one that its own joined.
    starts = _on_grid(shown_ms, now_ms, pinned_ms) | changes_of_split(rows, arm_count, shown_ms)
    starts_ms = shown_ms[starts]
    return History(starts_ms, by_period(rows, arm_count, starts_ms))


def by_period(rows: Amounts, arm_count: int, starts_ms: Ints) -> Floats:
    cells = _cells(rows, arm_count, starts_ms)
    return add_up(cells, rows.counts, len(starts_ms) * arm_count).reshape(-1, arm_count, COLUMNS)


def _cells(rows: Amounts, arm_count: int, starts_ms: Ints) -> Ints:
    return np.searchsorted(starts_ms[1:], rows.times_ms, side="right") * arm_count + rows.arms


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
