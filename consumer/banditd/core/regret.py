"""What has been given up against always playing the best arm, as the posterior sees it."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from banditd.core.counts import Floats
from banditd.core.distributions import Belief

_DRAWS = 512


@dataclass(frozen=True)
class RegretEstimate:
    estimate: Floats
    lower: Floats
    upper: Floats
    even_split: Floats


def estimate_regret(belief: Belief, impressions: Floats) -> RegretEstimate:
    gaps = _gaps(belief.mean, belief.variance)
    regret = np.einsum("...a,...ad->...d", impressions, gaps)
    lower, upper = np.quantile(regret, [0.05, 0.95], axis=-1)
    even_split = impressions.sum(axis=-1) * gaps.mean(axis=(-1, -2))
    return RegretEstimate(regret.mean(axis=-1), lower, upper, even_split)


def expected_loss(belief: Belief) -> Floats:
    """Per arm: the reward per impression that choosing it for good is expected to give up."""
    loss: Floats = _gaps(belief.mean, belief.variance).mean(axis=-1)
    return loss


def _gaps(mean: Floats, variance: Floats) -> Floats:
    """Draws of each arm's distance from the best: (..., arm, draw)."""
    draws = mean[..., None] + np.sqrt(variance)[..., None] * _standard_draws(mean.shape[-1])
    gaps: Floats = draws.max(axis=-2, keepdims=True) - draws
    return gaps


@cache
def _standard_draws(arm_count: int) -> Floats:
    """A fixed Latin hypercube, so that every replica reports the same figures."""
    quantiles = special.ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)
    return np.random.default_rng(0).permuted(np.tile(quantiles, (arm_count, 1)), axis=1)
