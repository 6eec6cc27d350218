"""From counts to a belief about each arm's reward per impression."""

from dataclasses import dataclass

import numpy as np

from banditd.model.baseline import compare
from banditd.model.counts import CONVERSIONS, DELAYS, IMPRESSIONS, REWARD, SQUARES, Floats
from banditd.model.distributions import Belief, Beta, Normal
from banditd_schemas.experiment import Better, Experiment

# An arm's own spread of values counts for half once it has this many conversions.
_POOLED_SPREAD_WEIGHT = 100


@dataclass(frozen=True)
class Posterior:
    reward: Belief  # under the average conditions of the experiment so far
    baselines: Floats  # (..., period): how each period's rewards stood to that average
    understated: Floats  # (..., arm): the belief's variance is too small by this factor, 1 or more
    better: Better

    @property
    def belief(self) -> Belief:
        """The reward, turned so that more is better."""
        return self.reward if self.better == "higher" else self.reward.mirrored()

    @property
    def cautious(self) -> Normal:
        return Normal(self.belief.mean, self.belief.variance * self.understated)


def posterior(experiment: Experiment, counts: Floats) -> Posterior:
    # A link takes a trial back, and that can land in the period beside the trial's own.
    impressions, conversions = (counts[..., i].clip(min=0) for i in (IMPRESSIONS, CONVERSIONS))
    converted = conversions.sum(axis=-2)
    overall = _pooled(converted) / np.maximum(impressions.sum(axis=(-1, -2))[..., None], 1)
    delayed = _pooled(counts[..., DELAYS].sum(axis=-2)) > 0
    rates = compare(impressions, conversions, np.maximum(1 - overall, 0.05), delayed)
    missed = np.maximum(rates.exposure(impressions) - converted, 0)
    alpha, beta = experiment.prior
    rate = Beta(alpha + converted * rates.confidence, beta + missed * rates.confidence)
    understated = rates.confidence / rates.kept
    if experiment.reward == "binary":
        return Posterior(rate, rates.baselines, understated, experiment.better)
    # Reward is rate x value of a conversion. Kept apart, an arm with no sale is not certain of 0.
    value, value_baselines = _conversion_value(
        conversions, counts[..., REWARD], counts[..., SQUARES]
    )
    variance = rate.variance * (value.mean**2 + value.variance) + rate.mean**2 * value.variance
    reward, baselines = Normal(rate.mean * value.mean, variance), rates.baselines * value_baselines
    return Posterior(reward, baselines, understated, experiment.better)


def _conversion_value(
    conversions: Floats, rewards: Floats, squares: Floats
) -> tuple[Normal, Floats]:
    count, total = conversions.sum(axis=-2), rewards.sum(axis=-2)
    spread, pooled_spread = _spread(count, total, squares.sum(axis=-2))
    overall = _pooled(total) / np.maximum(_pooled(count), 1e-9)

    # Baselines multiply, so values are measured from a point below every period's mean.
    # A period with a fraction of a conversion and a whole refund must not set that point.
    means = rewards / np.maximum(conversions, 1)
    zero = means.min(axis=(-1, -2), initial=0)[..., None] * 2
    height = np.maximum(overall - zero, 1e-3 * np.sqrt(pooled_spread))
    scale = height / pooled_spread  # makes their variance equal their mean, as for counts
    above = np.where(conversions > 0, rewards - zero[..., None] * conversions, 0).clip(min=0)
    values = compare(conversions, above * scale[..., None], noise=np.ones_like(scale))

    # Each arm starts with one conversion's worth of belief that it is like the others.
    mean = zero + (above.sum(axis=-2) + overall - zero) / (values.exposure(conversions) + 1)
    return Normal(mean, spread / (count * values.confidence + 1)), values.baselines


def _spread(count: Floats, total: Floats, squares: Floats) -> tuple[Floats, Floats]:
    """The variance of a conversion's value: each arm's, and that of all arms."""
    scatter = np.maximum(squares - total**2 / np.maximum(count, 1e-9), 0)
    # Until values have been seen to vary, take them to vary by their own size.
    size = _pooled(squares) / np.maximum(_pooled(count), 1e-9)
    freedom = _pooled(np.maximum(count - 1, 0))
    pooled = (_pooled(scatter) + np.where(size > 1e-100, size, 1)) / (freedom + 1)
    # With a long tail, an arm that has missed its big sales looks both worse and steadier.
    return (scatter + _POOLED_SPREAD_WEIGHT * pooled) / (count + _POOLED_SPREAD_WEIGHT), pooled


def _pooled(by_arm: Floats) -> Floats:
    total: Floats = by_arm.sum(axis=-1, keepdims=True)
    return total
