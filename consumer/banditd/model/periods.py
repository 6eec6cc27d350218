"""Where a period must end, and how to merge periods without changing which arm looks better.

Periods with the same split add up exactly, whatever their baselines. So a period ends where the
split changes, which the impressions show before any conversion arrives. Past a budget of such
changes, periods are merged with a correction for what their baselines did to each arm.

Arrays have the axes (..., period, arm). Leading axes share periods, chosen on their average.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

_FALSE_CHANGE_CHANCE = 1e-4  # a false change costs only a period
_REACHES = 2 ** np.array([0, 2, 3, 4, 6, 8, 10, 12])  # rows on each side: sparse rows need many
_NEIGHBOURHOOD = 32  # reaches over which changes that are too small to show alone add up
USUAL_CHANGES = 32  # adds a fifth to a year's periods
# `horizon` swings traffic from arm to arm, and a merge across a swing loses evidence. With the
# usual budget its regret on three-arm was 14% higher.
_HORIZON_CHANGES = 96
# Conversions that come after a merge get no correction, so abrupt changes wait for them.
_WAITING_CHANGES = 1024
_ABRUPT = 0.05  # chi-square for each trial: from 50:50 to about 72:28
_DIFFERENT_SPLIT = 0.02  # squared distance between shares: from 50:50 to 60:40
_LEAST_OVERLAP = 0.01
_NEWTON_STEPS = 6
_TINY = 1e-9


def split_changes(trials: Floats) -> Mask:
    """The rows at which the split changes, by a scan at several reaches."""
    rows, arms = trials.shape[-2:]
    changes = np.zeros(rows, dtype=bool)
    alone, together = _thresholds(arms)
    reaches = _REACHES[rows // 2 >= _REACHES]
    # Arms first, since sums along a short last axis are slow.
    totals = np.zeros((arms, *trials.shape[:-2], rows + 1))
    np.cumsum(np.maximum(np.moveaxis(trials, -1, 0), 0), axis=-1, out=totals[..., 1:])
    places = np.arange(rows)
    before = totals[..., None, :-1] - totals.take(places - reaches[:, None], -1, mode="clip")
    after = totals.take(places + reaches[:, None], -1, mode="clip") - totals[..., None, :-1]
    scores = _average(_chi_square(before, after), 2)
    for level in np.flatnonzero(scores.max(axis=-1, initial=0) > together):
        from scipy import ndimage  # few commands need it, and all would wait for it to load

        reach, own = int(reaches[level]), scores[level]
        restless = ndimage.uniform_filter1d(np.minimum(own, alone), reach * _NEIGHBOURHOOD)
        found = (own > alone) | (restless > together) & (own > (together if reach > 1 else 0))
        if reach > 1 and found.any():
            found &= own == ndimage.maximum_filter1d(own, reach + 1)
        changes |= found
    return changes


@cache
def _thresholds(arms: int) -> tuple[float, float]:
    """For one score, and for the mean of a neighbourhood, whose scores overlap by half."""
    counts = np.array([1, _NEIGHBOURHOOD // 2])
    alone, together = special.chdtri(max(arms - 1, 1) * counts, _FALSE_CHANGE_CHANCE) / counts
    return alone, together


def kept_changes(policy: str) -> int:
    return _HORIZON_CHANGES if policy == "horizon" else USUAL_CHANGES


def within_budget(
    trials: Floats, ages_ms: Ints, needed: Mask, changes: int, waiting: Mask | None = None
) -> Ints:
    """The periods that keep their start: those `needed`, and the largest and latest changes."""
    optional = np.flatnonzero(~needed)
    if len(optional) <= changes:
        return np.arange(len(needed))
    by_arm = np.maximum(np.moveaxis(trials, -1, 0), 0)
    before, after = by_arm[..., optional - 1], by_arm[..., optional]
    scores = _chi_square(before, after)
    order = np.argsort(-_average(scores, 1) / np.sqrt(ages_ms[optional] + 1))
    kept = needed.copy()
    kept[optional[order[:changes]]] = True
    if waiting is not None:
        abrupt = _average(scores - _ABRUPT * (before + after).sum(axis=0), 1) > 0
        kept[optional[order[(abrupt & waiting[optional])[order]][:_WAITING_CHANGES]]] = True
    return np.flatnonzero(kept)


def overlap(trials: Floats, firsts: Ints) -> Floats:
    """The share of a merged period's evidence that comes from arms running side by side."""
    trials = np.maximum(trials, 0)
    merged = np.add.reduceat(trials, firsts, axis=-2)
    shares = _shares(merged)
    parts = np.diff(firsts, append=trials.shape[-2])
    distances = ((_shares(trials) - shares.repeat(parts, axis=-2)) ** 2).sum(axis=-1)
    apart = trials.sum(axis=-1) * distances * (distances > _DIFFERENT_SPLIT)
    whole = (merged * (1 - shares)).sum(axis=-1) + _TINY
    share: Floats = 1 - np.add.reduceat(apart, firsts, axis=-1) / whole
    return np.maximum(share, _LEAST_OVERLAP)[..., None]


def confounding(trials: Floats, successes: Floats, firsts: Ints, weights: Floats) -> Floats:
    """The successes that each arm owes to when it ran, within the merged periods at `firsts`.

    Take these away and scale each period by its weight: every arm is then as far above or below
    its expected successes as before, so the arms' effects have the same estimate.
    """
    trials, successes = np.maximum(trials, 0), np.maximum(successes, 0)
    exposure = trials * within_effects(trials, successes)[..., None, :]
    surplus = np.add.reduceat(successes - _expected(exposure, successes), firsts, axis=-2)
    exposure, successes = (np.add.reduceat(x, firsts, axis=-2) for x in (exposure, successes))
    owed: Floats = successes - np.maximum(_expected(exposure, successes) + surplus / weights, 0)
    return owed


def _shares(trials: Floats) -> Floats:
    shares: Floats = trials / (trials.sum(axis=-1, keepdims=True) + _TINY)
    return shares


def within_effects(trials: Floats, successes: Floats) -> Floats:
    """Fits rate = the period's baseline x the arm's effect, with every baseline free."""
    logs, identity = np.zeros_like(trials[..., 0, :]), np.eye(trials.shape[-1])
    by_period = successes.sum(axis=-1, keepdims=True) + _TINY
    for _ in range(_NEWTON_STEPS):
        expected = _expected(trials * np.exp(logs)[..., None, :], successes)
        # A standard normal prior holds an arm that never ran beside another.
        score = (successes - expected).sum(axis=-2) - logs
        information = identity * (expected.sum(axis=-2)[..., None] * (1 + _TINY) + 1)
        information -= np.swapaxes(expected / by_period, -1, -2) @ expected
        logs += np.linalg.solve(information, score[..., None])[..., 0].clip(-1, 1)
    return np.exp(logs)


def _expected(exposure: Floats, successes: Floats) -> Floats:
    ones = np.ones((exposure.shape[-1], 1))
    expected: Floats = exposure * (successes @ ones / (exposure @ ones + _TINY))
    return expected


def _chi_square(before: Floats, after: Floats) -> Floats:
    """Pearson's statistic for two sets of trials having one split. Arms are the first axis."""
    first, second = before.sum(axis=0), after.sum(axis=0)
    gaps = (before * second - after * first) ** 2 / (before + after + _TINY)
    scores: Floats = gaps.sum(axis=0) / (first * second + _TINY)
    return scores


def _average(scores: Floats, kept_axes: int) -> Floats:
    leading = tuple(range(scores.ndim - kept_axes))
    return scores.mean(axis=leading) if leading else scores
