"""Each arm's probability of being the best, by numerical integration."""

import numpy as np

from banditd.model.counts import Floats
from banditd.model.distributions import Belief

_STEPS = np.linspace(0, 1, 81)


def prob_best(belief: Belief) -> Floats:
    """Integrates over the value of the best arm, whose CDF is the product of all arms' CDFs."""
    log_cdf = np.log(np.maximum(belief.cdf(_grid(belief)), 1e-300))
    # The error goes as the step squared, so two step sizes cancel it (Richardson).
    mass = (4 * _integrate(log_cdf) - _integrate(log_cdf[..., ::2])).clip(min=0)
    mass /= mass.sum(axis=-1, keepdims=True)
    return mass


def _integrate(log_cdf: Floats) -> Floats:
    """Shares each step's probability among the arms as their log-CDFs rise in it."""
    rises = np.maximum(np.diff(log_cdf), 0)
    steps = np.diff(np.exp(log_cdf.sum(axis=-2)))
    per_rise = steps / np.maximum(rises.sum(axis=-2), 1e-300)
    mass: Floats = np.einsum("...ap,...p->...a", rises, per_rise)
    return mass


def _grid(belief: Belief) -> Floats:
    """Points that cover the best arm's value, closest together at the low end.

    The best is above every arm's lower bound, so a narrow arm can matter only just above the
    highest of those bounds. Steps that widen from there serve arms of any mix of widths.
    """
    low, high = belief.span()
    start, end = low.max(axis=-1, keepdims=True), high.max(axis=-1, keepdims=True)
    finest = np.where(high > start, high - low, np.inf).min(axis=-1, keepdims=True) / 2
    grid: Floats = start + finest * np.sinh(_STEPS * np.arcsinh((end - start) / finest))
    return grid
