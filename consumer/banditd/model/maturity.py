"""Allows for arms that convert at different speeds.

A delay that all arms share is part of each period's baseline, and needs no model. But an arm that
is slower than the rest looks worse in every young period, and so would lose the traffic that could
prove it. Where delays clearly differ, its young impressions count for less.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from banditd.model.counts import CONVERSIONS, DELAYS, IMPRESSIONS, Floats, History, Mask

# Candidate mean delays, as shares of the longest that could have been seen so far.
_SPEEDS = np.geomspace(1e-3, 1, 40)
# Real delays have longer tails than the exponential fitted here, which would overstate evidence.
_OVERDISPERSION = 3
_SAME_SPEED_LEVEL = 0.01
_PRIOR_CONVERSIONS = 5
_PLAUSIBLE_LOG_ODDS = 3  # against an arm's likeliest speed
_TOLERATED_DOUBT = 0.2  # in a period's completeness; the worst case, and only in the youngest kept


class Matured(NamedTuple):
    history: History  # impressions are scaled by how complete their conversions are beside others'
    # Less the periods that an arm's speed could still distort. Weights can bear a guess at that
    # speed, and an interval cannot.
    comparable: Floats


def matured(history: History, window_ms: int, now_ms: int) -> Matured:
    counts, starts_ms = history.counts, history.starts_ms
    delays_ms = counts[..., DELAYS].sum(axis=-2)
    if not delays_ms.any():
        return Matured(history, counts)
    ends_ms = np.append(starts_ms[1:], starts_ms[-1])
    ages_ms = np.clip(now_ms - (starts_ms + ends_ms) / 2, 1, window_ms)
    means_ms = (_SPEEDS * ages_ms[0])[:, None]
    arrived = -np.expm1(-ages_ms / means_ms)  # (speed, period)
    complete = arrived / -np.expm1(-window_ms / means_ms)

    conversions = np.ascontiguousarray(counts[..., CONVERSIONS])
    fits = -np.log(means_ms * arrived) @ conversions - delays_ms[..., None, :] / means_ms
    common = fits.sum(axis=-1, keepdims=True)  # log-likelihoods: (..., speed, arm)
    gain = fits.max(axis=-2).sum(axis=-1) - common.max(axis=(-1, -2))
    chance = special.chdtrc(counts.shape[-2] - 1, 2 * np.maximum(gain, 0) / _OVERDISPERSION)
    total = np.maximum(conversions.sum(axis=(-1, -2), keepdims=True), 1)
    fits += common * _PRIOR_CONVERSIONS / total

    if (differ := chance < _SAME_SPEED_LEVEL).any():
        relative = complete[fits.argmax(axis=-2)] / complete[common.argmax(axis=-2)]
        counts = counts.copy()
        counts[..., IMPRESSIONS] *= np.where(differ[..., None, None], relative.swapaxes(-1, -2), 1)
    settled = _settled(fits, complete)
    return Matured(History(starts_ms, counts), counts * settled[..., None, None])


def _settled(fits: Floats, complete: Floats) -> Mask:
    """By period: whether the slowest speed that any arm might have leaves it nearly complete."""
    plausible = (fits > fits.max(axis=-2, keepdims=True) - _PLAUSIBLE_LOG_ODDS).any(axis=-1)
    fastest, slowest = plausible.argmax(axis=-1), -1 - plausible[..., ::-1].argmax(axis=-1)
    # If the slowest candidate is plausible, so are slower ones, under which little has arrived.
    least = np.where((slowest == -1)[..., None], complete[-1] ** 4, complete[slowest])
    settled: Mask = least >= (1 - _TOLERATED_DOUBT) * complete[fastest]
    return settled
