"""Draws of the arms' rewards, each pulled towards the others as far as the evidence allows.

A bandit starves the arms that began unluckily, so their own counts make them look worse than they
are. Here each arm's reward is a common one plus a normal deviation, whose spread is unknown and may
be 0. This is the normal hierarchical model, averaged over a grid of spreads.
"""

from functools import cache

import numpy as np
from scipy import special

from banditd.model.counts import Floats
from banditd.model.distributions import Normal

_DRAWS = 512  # leaves about 25 beyond each end of a 90% interval

# Standard deviations between arms, as shares of the reward: none, then doubling from too small to
# matter to larger than the reward.
_SPREADS = np.array([0, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28])
# This and the widening were tuned on three-arm, delayed, fading, both, identical, twenty and
# revenue only. With much less on no spread, identical arms seem to save over 35; with much more,
# regret under delay is understated by over a quarter.
_PRIOR = np.array([0.36, 0.03, 0.04, 0.08, 0.25, 0.16, 0.06, 0.02])
# Draws stray this much further than the model says, which widens intervals and raises regret. On
# twenty, saved's interval covers about 85% of runs; more widening loses regret's interval there.
_WIDENING = 1.3


def shrunk_draws(belief: Normal) -> Floats:
    """(..., arm, draw): each arm's reward less the common one; exactly 0 if there is no spread."""
    mean, variance = belief.mean[..., None], belief.variance[..., None]
    between = (_size(belief)[..., None, None] * _SPREADS) ** 2

    # For each spread, along the last axis: the common reward, and how well the arms fit it.
    weights = 1 / (between + variance)
    precision = weights.sum(axis=-2, keepdims=True)
    gaps = mean - (weights * mean).sum(axis=-2, keepdims=True) / precision
    misfit = (weights * gaps**2 - np.log(weights)).sum(axis=-2) + np.log(precision[..., 0, :])
    chances = special.softmax(np.log(_PRIOR) - misfit / 2, axis=-1)

    kept = between * weights  # the share of its gap from the common reward that an arm keeps
    # The deviation's mean, its error from the common reward's, and its own error.
    terms = np.stack([kept * gaps, kept / np.sqrt(precision), np.sqrt(kept * variance)])
    centre, shared, own = _repeated(terms, chances)
    normal = standard_draws(mean.shape[-2] + 1) * _WIDENING
    draws: Floats = centre + shared * normal[-1] + own * normal[:-1]
    return draws


@cache
def standard_draws(rows: int) -> Floats:
    """A fixed Latin hypercube, so that every replica reports the same figures."""
    quantiles = special.ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)
    return np.random.default_rng(0).permuted(np.tile(quantiles, (rows, 1)), axis=1)


def _size(belief: Normal) -> Floats:
    """What spreads are relative to: the largest reward, gain or loss, that the counts bear out."""
    error = np.sqrt(belief.variance)
    size: Floats = np.maximum((np.abs(belief.mean) - 2 * error).max(axis=-1), error.min(axis=-1))
    return size


def _repeated(by_spread: Floats, chances: Floats) -> Floats:
    """(..., arm, spread) to (..., arm, draw): each spread gets its chance's share of the draws."""
    counts = np.diff(np.rint(chances.cumsum(axis=-1) * _DRAWS).astype(int), prepend=0)
    repeats = np.broadcast_to(counts[..., None, :], by_spread.shape)
    return np.repeat(by_spread.ravel(), repeats.ravel()).reshape(*by_spread.shape[:-1], _DRAWS)
