"""Allows for arms that convert at different speeds.

A delay that all arms share is part of each period's baseline, and needs no model. But an arm that
is slower than the rest looks worse in every young period, and so would lose the traffic that could
prove it. Where delays clearly differ, its young impressions count for less.
"""

import numpy as np
from scipy import special

from banditd.model.counts import CONVERSIONS, DELAYS, IMPRESSIONS, Floats, History

# Candidate mean delays, as shares of the longest that could have been seen so far.
_SPEEDS = np.geomspace(1e-3, 1, 40)
# Real delays have longer tails than the exponential fitted here, which would overstate evidence.
_OVERDISPERSION = 3
_SAME_SPEED_LEVEL = 0.01
_PRIOR_CONVERSIONS = 5
_SMALL_SCALING = 0.05


def comparable(history: History, scaled: History) -> Floats:
    """The `scaled` counts, less the periods in which the scaling is large.

    It rests on a guess at each arm's speed. Weights can bear that, and an interval cannot.
    """
    if scaled is history:
        return history.counts
    raw, change = history.counts[..., IMPRESSIONS], scaled.counts - history.counts
    small = np.abs(change[..., IMPRESSIONS]) <= _SMALL_SCALING * np.abs(raw)
    counts: Floats = scaled.counts * small.min(axis=-1)[..., None, None]
    return counts


def matured(history: History, window_ms: int, now_ms: int) -> History:
    """The history, with impressions scaled by how complete their conversions are beside others'."""
    counts, starts_ms = history.counts, history.starts_ms
    delays_ms = counts[..., DELAYS].sum(axis=-2)
    if not delays_ms.any():
        return history
    ends_ms = np.append(starts_ms[1:], starts_ms[-1])
    ages_ms = np.clip(now_ms - (starts_ms + ends_ms) / 2, 1, window_ms)
    means_ms = (_SPEEDS * ages_ms[0])[:, None]
    arrived = -np.expm1(-ages_ms / means_ms)  # (speed, period)

    conversions = np.ascontiguousarray(counts[..., CONVERSIONS])
    fits = -np.log(means_ms * arrived) @ conversions - delays_ms[..., None, :] / means_ms
    common = fits.sum(axis=-1, keepdims=True)  # log-likelihoods: (..., speed, arm)
    gain = fits.max(axis=-2).sum(axis=-1) - common.max(axis=(-1, -2))
    chance = special.chdtrc(counts.shape[-2] - 1, 2 * np.maximum(gain, 0) / _OVERDISPERSION)
    differ = chance < _SAME_SPEED_LEVEL
    if not differ.any():
        return history

    prior = (
        common * _PRIOR_CONVERSIONS / np.maximum(conversions.sum(axis=(-1, -2), keepdims=True), 1)
    )
    complete = arrived / -np.expm1(-window_ms / means_ms)
    relative = complete[(fits + prior).argmax(axis=-2)] / complete[common.argmax(axis=-2)]
    scaled = counts.copy()
    scaled[..., IMPRESSIONS] *= np.where(differ[..., None, None], np.swapaxes(relative, -1, -2), 1)
    return History(starts_ms, scaled)
