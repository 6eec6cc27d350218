"""The policy for a test with a known end: explore only as far as the time left can repay."""

import numpy as np

from banditd.experiments.entry import Entry
from banditd.model.best import prob_best
from banditd.model.counts import DELAYS, IMPRESSIONS, Floats, History, Mask
from banditd.model.distributions import Normal
from banditd.model.posterior import Posterior

# Chosen on the tuned scenarios of `make regret`. Less of any lengthens the worst runs.
_OPTIMISM, _BLUR = 0.9, 0.2
# Under drift or delay an arm that runs alone teaches nothing, so exploring is done side by side.
_OPTIMISM_UNDER_DRIFT, _BLUR_UNDER_DRIFT = 0.4, 0.75
# Late conversions bend the baselines before the counts can show it, so early on that is assumed.
_EARLY_SHARE = 1 / 8


def horizon_shares(fitted: Posterior, counts: Floats, arms: Mask, remaining: Floats) -> Floats:
    """An arm's index is its mean, plus a bonus for doubt that shrinks as the end nears.

    Arms whose indices are within the blur, in standard deviations, share the traffic.
    """
    belief = fitted.belief.only(arms)
    shown = counts[..., arms, IMPRESSIONS].clip(min=0).sum(axis=-2) + 1
    total, remaining = shown.sum(axis=-1, keepdims=True), remaining[..., None]
    delayed = counts[..., DELAYS].sum(axis=(-1, -2))[..., None] > 0
    early = total < _EARLY_SHARE * (total + remaining)
    drifts = (fitted.baselines != 1).any(axis=-1, keepdims=True) | (delayed & early)
    optimism = np.where(drifts, _OPTIMISM_UNDER_DRIFT, _OPTIMISM)
    index = belief.mean + optimism * np.sqrt(belief.variance) * _worth(remaining, shown)
    blur = drifts * _BLUR_UNDER_DRIFT * _worth(remaining, total)
    return prob_best(Normal(index, belief.variance * np.maximum(blur, _BLUR) ** 2))


def _worth(remaining: Floats, shown: Floats) -> Floats:
    """How many standard deviations of doubt the traffic still to come makes worth settling."""
    return np.sqrt(np.log1p(remaining / shown))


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
