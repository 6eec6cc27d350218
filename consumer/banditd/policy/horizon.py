"""The policy for a test with a known end: explore only as far as the time left can repay."""

import numpy as np

from banditd.experiments.entry import Entry
from banditd.model.best import prob_best
from banditd.model.counts import IMPRESSIONS, Floats, History, Mask
from banditd.model.distributions import Normal
from banditd.model.posterior import Posterior

_OPTIMISM = 0.9
# Arms with nearly the same index share the traffic, so that they can be compared within periods.
_BLUR = 0.2
# More sharing, where the lack of it is costing evidence. Less is a little better on `both`, and
# much worse on `daily` and in the worst runs.
_BLUR_FOR_LOSS = 0.6


def horizon_shares(fitted: Posterior, counts: Floats, arms: Mask, remaining: Floats) -> Floats:
    """An arm's index is its mean, plus a bonus for doubt that shrinks as the end nears."""
    belief, impressions = fitted.belief.only(arms), counts[..., arms, IMPRESSIONS].clip(min=0)
    shown = impressions.sum(axis=-2) + 1
    # Impressions whose conversions are still on the way will settle their share of the doubt.
    matured = (np.einsum("...p,...pa->...a", fitted.baselines, impressions) + 1) / shown
    doubt = belief.variance * np.minimum(matured, 1)
    index = belief.mean + _OPTIMISM * np.sqrt(doubt * np.log1p(remaining[..., None] / shown))
    blur = _BLUR + _BLUR_FOR_LOSS * (fitted.understated[..., arms].mean(axis=-1, keepdims=True) - 1)
    return prob_best(Normal(index, belief.variance * blur**2))


def remaining_impressions(entry: Entry, history: History, now_ms: int) -> float:
    experiment, ends_ms = entry.definition, entry.ends_ms
    by_period = history.counts[..., IMPRESSIONS].sum(axis=-1)
    shown = float(by_period.sum())
    if experiment.horizon:
        return max(experiment.horizon - shown, 0)
    if not (ends_ms and shown):
        return 0
    # The pace of the latter half of the traffic, which a stray early timestamp cannot move.
    half = int(np.searchsorted(by_period.cumsum(), shown / 2))
    pace = by_period[half:].sum() / max(now_ms - history.starts_ms[half], 1000)
    return float(pace * max(ends_ms - now_ms, 0))
