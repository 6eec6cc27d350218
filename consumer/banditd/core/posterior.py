"""From counts to a belief about each arm's reward per impression."""

import numpy as np

from banditd.core.counts import CONVERSIONS, IMPRESSIONS, REWARD, SQUARES, Floats
from banditd.core.distributions import Belief, Beta, Normal
from banditd_schemas.experiment import Experiment

# An arm's own spread of values counts for half once it has this many conversions.
_POOLED_SPREAD_WEIGHT = 100


def posterior(experiment: Experiment, counts: Floats) -> Belief:
    totals = counts.sum(axis=-3)
    conversions = totals[..., CONVERSIONS]
    alpha, beta = experiment.prior
    rate = Beta(alpha + conversions, beta + totals[..., IMPRESSIONS] - conversions)
    if experiment.reward == "binary":
        return rate
    # Reward is rate x value of a conversion. Kept apart, an arm with no sale is not certain of 0.
    value = _conversion_value(totals)
    return Normal(
        rate.mean * value.mean,
        rate.variance * (value.mean**2 + value.variance) + rate.mean**2 * value.variance,
    )


def _conversion_value(totals: Floats) -> Normal:
    """Each arm starts with one conversion's worth of belief that it is like the others."""
    count, total, squares = totals[..., CONVERSIONS], totals[..., REWARD], totals[..., SQUARES]
    scatter = np.maximum(squares - total**2 / np.maximum(count, 1), 0)
    all_count = np.maximum(count.sum(axis=-1, keepdims=True), 1)
    all_mean = total.sum(axis=-1, keepdims=True) / all_count
    size = squares.sum(axis=-1, keepdims=True) / all_count
    # Until values have been seen to vary, take them to vary by their own size.
    freedom = np.maximum(count - 1, 0).sum(axis=-1, keepdims=True)
    pooled = (scatter.sum(axis=-1, keepdims=True) + np.where(size > 0, size, 1)) / (freedom + 1)
    # With a long tail, an arm that has missed its big sales looks both worse and steadier.
    spread = (scatter + _POOLED_SPREAD_WEIGHT * pooled) / (count + _POOLED_SPREAD_WEIGHT)
    return Normal((total + all_mean) / (count + 1), spread / (count + 1))
