"""What has been given up against the best arm, and saved against an even split."""

from dataclasses import dataclass

import numpy as np

from banditd.model.counts import Floats, Mask
from banditd.model.distributions import Belief, Normal
from banditd.model.posterior import Posterior
from banditd.model.shrinkage import shrunk_draws, standard_draws


@dataclass(frozen=True)
class RegretEstimate:
    """Posterior means with 90% intervals."""

    estimate: Floats
    lower: Floats
    upper: Floats
    saved: Floats  # negative if an even split would have earned more
    saved_lower: Floats
    saved_upper: Floats

    @property
    def even_split(self) -> Floats:
        """The regret of an even split."""
        return self.estimate + self.saved


def estimate_regret(fitted: Posterior, impressions: Floats) -> RegretEstimate:
    """`impressions` is (..., period, arm). An arm is a choice from its first impression on."""
    present = impressions.cumsum(axis=-2) > 0
    lost, saved = _totals(_draws(fitted), impressions * fitted.baselines[..., None], present)
    return RegretEstimate(*_summary(lost), *_summary(saved))


def estimate_segment_regret(
    fitted: Posterior, deviations: Normal, impressions: Floats
) -> RegretEstimate:
    """Against each segment's best arm. Both arguments have an axis of segments before the rest."""
    segments, arms = deviations.mean.shape[-2:]
    # Each segment takes the draws from another starting point, which makes them independent.
    normal = standard_draws(2 * arms + 1)[-arms:]
    normal = np.stack([np.roll(normal, segment, axis=-1) for segment in range(segments)])
    own = deviations.mean[..., None] + np.sqrt(deviations.variance)[..., None] * normal
    draws = _draws(fitted)[..., None, :, :] + (own if fitted.better == "higher" else -own)
    present = impressions.sum(axis=-3, keepdims=True).cumsum(axis=-2) > 0
    lost, saved = _totals(draws, impressions * fitted.baselines[..., None, :, None], present)
    return RegretEstimate(*_summary(lost.sum(axis=-2)), *_summary(saved.sum(axis=-2)))


def regret_by_period(fitted: Posterior, impressions: Floats) -> tuple[Floats, Floats]:
    """(..., period): each period's part of the regret, and of the regret of an even split."""
    draws, present = _draws(fitted), impressions.cumsum(axis=-2) > 0
    exposure, arrived = impressions * fitted.baselines[..., None], present.sum(axis=-1)
    by_arrival = np.argsort(-present.sum(axis=-2), axis=-1)[..., None]
    best_of_first = np.maximum.accumulate(np.take_along_axis(draws, by_arrival, axis=-2), axis=-2)
    best = np.take_along_axis(best_of_first.mean(axis=-1), np.maximum(arrived - 1, 0), axis=-1)
    gaps = (best[..., None] - draws.mean(axis=-1)[..., None, :]) * present
    evenly = exposure.sum(axis=-1) * gaps.sum(axis=-1) / np.maximum(arrived, 1)
    return (exposure * gaps).sum(axis=-1), evenly


def _draws(fitted: Posterior) -> Floats:
    draws = shrunk_draws(Normal(fitted.reward.mean, fitted.cautious.variance))
    return draws if fitted.better == "higher" else -draws


def _totals(draws: Floats, exposure: Floats, present: Mask) -> tuple[Floats, Floats]:
    """(..., draw): what was given up, and what was saved."""
    earned = _total(exposure.sum(axis=-2), draws)
    traffic = exposure.sum(axis=-1, keepdims=True)
    even_shares = present / np.maximum(present.sum(axis=-1, keepdims=True), 1)
    evenly = _total((traffic * even_shares).sum(axis=-2), draws)
    possible = _best_total((traffic * present).sum(axis=-2), draws)
    return np.maximum(possible - earned, 0), earned - evenly


def expected_loss(belief: Belief) -> Floats:
    """Per arm: the reward per impression that choosing it for good is expected to give up."""
    spread = np.sqrt(belief.variance)[..., None]
    draws = belief.mean[..., None] + spread * standard_draws(spread.shape[-2])
    best = draws.max(axis=-2).mean(axis=-1, keepdims=True)
    loss: Floats = np.maximum(best - belief.mean, 0)
    return loss


def _best_total(after_arrival: Floats, draws: Floats) -> Floats:
    """Between one arm's arrival and the next's, the best is the best of those there so far."""
    order = np.argsort(-after_arrival, axis=-1)
    stretches = -np.diff(np.take_along_axis(after_arrival, order, axis=-1), append=0)
    best = np.maximum.accumulate(np.take_along_axis(draws, order[..., None], axis=-2), axis=-2)
    return _total(stretches, best)


def _total(exposure: Floats, draws: Floats) -> Floats:
    """(..., draw): the reward of so many impressions of each arm."""
    return (exposure[..., None, :] @ draws)[..., 0, :]


def _summary(draws: Floats) -> tuple[Floats, Floats, Floats]:
    ordered, tail = np.sort(draws, axis=-1), draws.shape[-1] // 20
    return draws.mean(axis=-1), ordered[..., tail], ordered[..., -1 - tail]
