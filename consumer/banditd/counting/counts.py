"""What a tally gives: amounts for each experiment, and how many events met each outcome."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from banditd.counting.table import Numbers, Table, column, combined, numbered
from banditd.model.counts import (
    COLUMNS,
    IMPRESSIONS,
    Amounts,
    Floats,
    Ints,
    add_up,
    by_period,
    corrections,
    shared_out,
)

HOUR_MS = 3_600_000
DAY_MS = 86_400_000
FIRST_OWN_METRIC = 200  # from here on, metrics are only added up, and never compared
_ROUNDING = 1e-6  # of a stored adjustment, which must not leave a count just below zero
SWITCHED = 255  # a metric of our own: its conversions are the trials that saw a second arm


@dataclass(frozen=True)
class Counts(Table):
    """Rows that add up, in any order. A correction is negative."""

    time_ms: Ints = column("<i8")  # of the trial's first impression
    experiment: Numbers = column("<u4")
    metric: Numbers = column("u1")  # only metric 0 has impressions; the others share its trials
    segment: Numbers = column("<u2")
    arm: Numbers = column("<u2")
    amounts: Floats = column(("<f8", COLUMNS))
    # What the model adds to the amounts of a row that spans a change of the split.
    adjustments: Floats = column(("<f4", COLUMNS))

    @property
    def arm_count(self) -> int:
        return int(self.arm.max(initial=0)) + 1

    def of_metric(self, metric: int) -> Amounts:
        """For comparing arms. These may differ from what was counted."""
        own = self[self.metric == metric]
        amounts = own.amounts
        if own.adjustments.any():
            amounts = amounts + own.adjustments
            amounts[np.abs(amounts) < np.abs(own.adjustments) * _ROUNDING] = 0
        return Amounts(own.time_ms, own.arm.astype(np.int64), amounts)

    def by_segment(self, metric: int, segments: Numbers, arms: int, starts_ms: Ints) -> Floats:
        """(segment, period, arm, column). `segments` are ascending, and include every row's."""
        rows, places = self.of_metric(metric), segments.searchsorted(self.segment)
        rows = replace(rows, arms=places[self.metric == metric] * arms + rows.arms)
        counts = by_period(rows, len(segments) * arms, starts_ms)
        return counts.reshape(len(starts_ms), len(segments), arms, COLUMNS).swapaxes(0, 1).copy()

    def as_counted(self) -> "Counts":
        return replace(self, adjustments=np.zeros_like(self.adjustments))

    def at(self, starts_ms: Ints) -> "Counts":
        """Summed into the periods with these starts."""
        times_ms = starts_ms[np.searchsorted(starts_ms[1:], self.time_ms, side="right")]
        return replace(self, time_ms=times_ms).summed(times_ms)

    def floored(self, widths_ms: int | Ints) -> "Counts":
        times_ms = self.time_ms - self.time_ms % widths_ms
        return replace(self, time_ms=times_ms).summed(times_ms)

    def merged(self, starts_ms: Ints, firsts: Ints) -> "Counts":
        """One experiment's periods, merged at `firsts`. Each metric's comparison is preserved."""
        parts, arms, segments = [self], self.arm_count, np.unique(self.segment)
        if len(firsts) < len(starts_ms):
            segment, period, arm = np.indices((len(segments), len(firsts), arms)).reshape(3, -1)
            cells = {"segment": segments[segment], "time_ms": starts_ms[firsts][period], "arm": arm}
            trials = self.by_segment(0, segments, arms, starts_ms)[..., IMPRESSIONS]
            for metric in np.unique(self.metric[self.metric < FIRST_OWN_METRIC]).tolist():
                counts = self.by_segment(metric, segments, arms, starts_ms)
                added = corrections(trials.sum(axis=0), counts.sum(axis=0), firsts)
                counts[..., IMPRESSIONS] = trials
                added = shared_out(added, np.add.reduceat(counts, firsts, axis=-3))
                added = added.reshape(-1, COLUMNS)
                parts.append(
                    Counts.of(len(arm), metric=metric, adjustments=added, **cells).nonzero()
                )
        return Counts.joined(parts).at(starts_ms[firsts])

    def followed_by(self, later: "Counts") -> "Counts":
        """Adds rows to these sums by period. A merged period discounts them as it did its own.

        Otherwise a refund would take more from the period than its order had put in.
        """
        if not self.adjustments[:, IMPRESSIONS].any():
            return Counts.joined([self, later])
        starts_ms, arms = np.unique(self.time_ms), max(self.arm_count, later.arm_count)
        modelled, counted = (
            by_period(each.of_metric(0), arms, starts_ms)[..., IMPRESSIONS]
            for each in (self, self.as_counted())
        )
        weights = np.where(counted > 0, modelled / counted.clip(min=1), 1).clip(0, 1)
        weights[-1] = 1  # the last period has no end, so most rows in it are not its own
        weight = weights[np.searchsorted(starts_ms[1:], later.time_ms, side="right"), later.arm]
        discounts = later.amounts * (weight - 1)[:, None]
        adjusted = later.adjustments.any(axis=1, keepdims=True)
        adjustments = np.where(adjusted, later.adjustments, discounts)
        return Counts.joined([self, replace(later, adjustments=adjustments.astype(np.float32))])

    def summed(self, periods: Ints) -> "Counts":
        """One row for each cell and period that adds up to anything, at its earliest time."""
        cell = self.experiment.astype(np.uint64) << np.uint64(32) | self.metric
        keys = combined(cell, self.segment.astype(np.uint64) << np.uint64(16) | self.arm, periods)
        groups, firsts_at = numbered(keys)
        heads = self[firsts_at]
        np.minimum.at(heads.time_ms, groups, self.time_ms)
        sums = replace(heads, amounts=add_up(groups, self.amounts, len(heads)))
        if self.adjustments.any():
            sums.adjustments[:] = add_up(groups, self.adjustments, len(heads))
        return sums.nonzero()

    def nonzero(self) -> "Counts":
        ones = np.ones(COLUMNS, np.float32)  # a product is faster than `any` along a short axis
        return self[np.abs(self.amounts) @ ones + np.abs(self.adjustments) @ ones > 0]


@dataclass(frozen=True)
class Tally:
    counts: Counts = field(default_factory=Counts.empty)
    outcomes: Counter[str] = field(default_factory=Counter)
    waiting: Counter[int] = field(default_factory=Counter)  # conversions with no impression, by day

    def __add__(self, other: "Tally") -> "Tally":
        outcomes, waiting = self.outcomes.copy(), self.waiting.copy()
        outcomes.update(other.outcomes)  # unlike +, this keeps what is negative
        waiting.update(other.waiting)
        return Tally(Counts.joined([self.counts, other.counts]), outcomes, waiting)

    def __neg__(self) -> "Tally":
        return Tally(
            replace(self.counts, amounts=-self.counts.amounts),
            Counter({outcome: -count for outcome, count in self.outcomes.items()}),
            Counter({day: -count for day, count in self.waiting.items()}),
        )
