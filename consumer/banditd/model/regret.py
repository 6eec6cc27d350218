"""What has been given up against always playing the best arm, as the posterior sees it."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from banditd.model.counts import Floats, Mask
from banditd.model.distributions import Belief
from banditd.model.posterior import Posterior

_DRAWS = 512
_EQUAL_ARMS_LEVEL = 0.02


@dataclass(frozen=True)
class RegretEstimate:
    estimate: Floats
    lower: Floats
    upper: Floats
    saved: Floats  # against an even split; negative if that would have earned more
    saved_lower: Floats
    saved_upper: Floats

    @property
    def even_split(self) -> Floats:
        """The regret of an even split."""
        return self.estimate + self.saved


def estimate_regret(fitted: Posterior, impressions: Floats) -> RegretEstimate:
    """`impressions` is (..., period, arm). An arm is a choice from its first impression on."""
    draws = _draws(fitted.cautious)
    exposure = impressions * fitted.baselines[..., None]
    earned = np.einsum("...a,...ad->...d", exposure.sum(axis=-2), draws)

    # Between one arm's arrival and the next's, the best is the best of those there so far.
    absent = impressions.cumsum(axis=-2) <= 0
    after_arrival = np.einsum("...p,...pa->...a", exposure.sum(axis=-1), ~absent)
    order = np.argsort(-after_arrival, axis=-1)
    stretches = -np.diff(np.take_along_axis(after_arrival, order, axis=-1), append=0)
    arrived = np.take_along_axis(draws, order[..., None], axis=-2)
    best = np.maximum.accumulate(arrived, axis=-2)
    possible = np.einsum("...a,...ad->...d", stretches, best)
    shares = stretches / np.arange(1, order.shape[-1] + 1)
    evenly = np.einsum("...a,...ad->...d", shares, arrived.cumsum(axis=-2))

    regret = np.maximum(possible - earned, 0)
    lower, upper = np.quantile(regret, [0.05, 0.95], axis=-1)
    lower = np.where(_arms_differ(fitted.cautious), lower, 0)
    saved = earned - evenly
    saved_lower, saved_upper = np.quantile(saved, [0.05, 0.95], axis=-1)
    return RegretEstimate(
        regret.mean(axis=-1), lower, upper, saved.mean(axis=-1), saved_lower, saved_upper
    )


def expected_loss(belief: Belief) -> Floats:
    """Per arm: the reward per impression that choosing it for good is expected to give up."""
    best = _draws(belief).max(axis=-2).mean(axis=-1, keepdims=True)
    loss: Floats = np.maximum(best - belief.mean, 0)
    return loss


def _arms_differ(belief: Belief) -> Mask:
    """A continuous posterior never allows that the arms are equal, and regret 0. This test does."""
    precision = 1 / belief.variance
    common = np.average(belief.mean, weights=precision, axis=-1, keepdims=True)
    scatter = (precision * (belief.mean - common) ** 2).sum(axis=-1)
    differ: Mask = special.chdtrc(precision.shape[-1] - 1, scatter) < _EQUAL_ARMS_LEVEL
    return differ


def _draws(belief: Belief) -> Floats:
    """(..., arm, draw), from a normal curve with the belief's mean and variance."""
    spread = np.sqrt(belief.variance)[..., None]
    draws: Floats = belief.mean[..., None] + spread * _standard_draws(spread.shape[-2])
    return draws


@cache
def _standard_draws(arm_count: int) -> Floats:
    """A fixed Latin hypercube, so that every replica reports the same figures."""
    quantiles = special.ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)
    return np.random.default_rng(0).permuted(np.tile(quantiles, (arm_count, 1)), axis=1)
