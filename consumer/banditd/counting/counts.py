"""What a tally gives: amounts for each experiment, and how many events met each outcome."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from banditd.counting.table import Numbers, Table, column, combined, firsts
from banditd.model.counts import COLUMNS, Amounts, Floats, Ints, add_up

DAY_MS = 86_400_000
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

    def of_metric(self, metric: int) -> Amounts:
        own = self[self.metric == metric]
        return Amounts(own.time_ms, own.arm.astype(np.int64), own.amounts)

    def summed(self, periods: Ints) -> "Counts":
        """One row for each cell and period that adds up to anything, at its earliest time."""
        cell = self.experiment.astype(np.uint64) << np.uint64(32) | self.metric
        keys = combined(cell, self.segment.astype(np.uint64) << np.uint64(16) | self.arm, periods)
        order = np.argsort(keys)
        starts = firsts(keys[order])
        groups = np.empty_like(order)
        groups[order] = starts.cumsum() - 1
        heads = self[order[starts]]
        np.minimum.at(heads.time_ms, groups, self.time_ms)
        sums = replace(heads, amounts=add_up(groups, self.amounts, len(heads)))
        return sums.nonzero()

    def nonzero(self) -> "Counts":
        return self[np.flatnonzero(self.amounts.any(axis=1))]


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
