"""Explore-then-commit: how long to explore, when that ended, and which arm won."""

import math

import numpy as np

from banditd.model.counts import IMPRESSIONS, REWARD, Amounts, Floats, Ints
from banditd_schemas.experiment import Better, Experiment


def explore_length(experiment: Experiment) -> int:
    """Impressions per arm (Lattimore and Szepesvari, Bandit Algorithms, chapter 6)."""
    if experiment.explore:
        return experiment.explore
    assert experiment.horizon
    assert experiment.gap
    # A reward between 0 and 1 is 1/2-subgaussian.
    noise = experiment.noise or (0.5 if experiment.reward == "binary" else 1.0)
    signal = (experiment.gap / noise) ** 2 / 4
    return max(1, math.ceil(math.log(experiment.horizon * signal) / signal))


def exploration_end_ms(rows: Amounts, arms: list[int], length: int) -> int | None:
    """The first impression time after every arm had `length` impressions, if they all have."""
    order = np.argsort(rows.times_ms)
    last_ms = 0
    for arm in arms:
        own = order[rows.arms[order] == arm]
        enough = rows.counts[own, IMPRESSIONS].cumsum() >= length
        if not enough.any():
            return None
        last_ms = max(last_ms, int(rows.times_ms[own[enough.argmax()]]))
    shown_ms = rows.shown_ms()
    later_ms = shown_ms[shown_ms > last_ms]
    return int(later_ms[0]) if len(later_ms) else last_ms + 1


def best_mean(counts: Floats, better: Better = "higher") -> Ints:
    totals = counts.sum(axis=-3)
    means = totals[..., REWARD] / np.maximum(totals[..., IMPRESSIONS], 1)
    best: Ints = means.argmax(axis=-1) if better == "higher" else means.argmin(axis=-1)
    return best
