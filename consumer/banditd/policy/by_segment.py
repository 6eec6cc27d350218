"""From counts by segment to the split that a policy wants in each. It builds on `decide`."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from banditd.model.best import prob_best
from banditd.model.counts import CONVERSIONS, IMPRESSIONS, Floats, Mask
from banditd.model.distributions import Normal
from banditd.model.interactions import Interactions, fit_interactions
from banditd.model.posterior import posterior
from banditd.model.segments import Attributes, Segments, segment_baselines
from banditd.policy.decide import Decision, Observations, decide
from banditd_schemas.experiment import Experiment

_PRIOR_CONVERSIONS = 10  # a period's rough baseline counts for half once it rests on this many
# A segment's arms get a bonus for doubt, and are then drawn more narrowly than Thompson sampling
# would, which explores too much among many segments. Tuned on the four segments-* scenarios.
_OPTIMISM = 0.9  # standard deviations
_NARROWING = 0.1  # of the variance
# Traffic is split on an attribute only while the counts favour that it matters. The split grows
# from nothing over this much log evidence, so that weights never jump.
_WHOLE_SPLIT_EVIDENCE = 0.2
_MOST_REFITTED_RATES = 200  # the fit takes time as their cube
_TINY = 1e-9
_COMPARING = 0.5  # under top-two, this share of a segment goes on as the whole experiment does


@dataclass(frozen=True)
class SegmentedDecision:
    """Arrays have the axes (..., segment, arm)."""

    overall: Decision  # as if arms had the same effect in every segment
    segments: Segments
    baselines: Floats
    interactions: Interactions

    @cached_property
    def preferred(self) -> Floats:
        """It differs only between the values of attributes whose log evidence is above 0."""
        segments, found, policy = self.segments, self.interactions, self.overall.experiment.policy
        people = segments.as_grid(segments.trials.sum(axis=(-1, -2)).clip(min=_TINY)[..., None])
        wanted, most = segments.as_grid(self._chances()), np.zeros(())
        for attribute in found.attributes:
            axis = attribute - len(segments.shape) - 1
            total = people.sum(axis, keepdims=True)
            average = (wanted * people).sum(axis, keepdims=True) / np.maximum(total, _TINY**2)
            part = (found.log_evidence(attribute) / _WHOLE_SPLIT_EVIDENCE).clip(0, 1)
            wanted, most = average + part * (wanted - average), np.maximum(most, part)
            # Pooled values count as one from here on, whichever of them have had traffic.
            people = np.where(part > 0, people, total)
        wanted = segments.of_grid(wanted)
        if policy == "thompson":
            return wanted
        usual = self.overall.preferred[..., None, :]
        share = segments.of_grid(most) * (1 - _COMPARING * (policy == "top-two"))
        blended: Floats = usual + share * (wanted - usual)
        return blended

    def _chances(self) -> Floats:
        overall, found = self.overall, self.interactions
        shift, own = map(self.segments.of_grid, (found.shift, found.variance(found.attributes)))
        belief = overall.posterior.belief
        shift = shift if overall.experiment.better == "higher" else -shift
        mean, variance = belief.mean[..., None, :] + shift, belief.variance[..., None, :] + own
        index = Normal(mean + _OPTIMISM * np.sqrt(variance), variance * _NARROWING)
        chances = np.zeros_like(mean)
        chances[..., overall.eligible] = prob_best(index.only(overall.eligible))
        return chances


def decide_by_segment(
    experiment: Experiment, segments: Segments, eligible: Mask, remaining: Floats, now_ms: int
) -> SegmentedDecision:
    """There must be a leading axis, of experiments or of runs."""
    whole, attributes = segments.whole, len(segments.shape)
    plain = Observations.of(experiment, whole, now_ms)
    rough = _totals(segments, plain.counts, _rough_baselines(plain.counts))
    grid = segment_baselines(rough, attributes)
    baselines = segments.of_grid(grid)
    # A trial counts by its segment's baseline, so an arm gains nothing from where it was shown.
    exposure = np.einsum("...spa,...s->...pa", segments.trials, baselines[..., 0])
    trials = whole.counts[..., IMPRESSIONS]
    favour = np.divide(exposure, trials, np.ones_like(trials), where=trials > 0).clip(min=0)
    observed = replace(
        plain,
        counts=_scaled(plain.counts, favour),
        recent=_scaled(plain.recent, favour),
        comparable=_scaled(plain.comparable, favour),
    )
    overall = decide(experiment, observed, eligible, remaining)
    totals = _totals(segments, plain.recent, overall.posterior.baselines)
    return SegmentedDecision(
        overall, segments, baselines, fit_interactions(totals, grid, attributes)
    )


def refitted(found: SegmentedDecision, attributes: Attributes, now_ms: int) -> SegmentedDecision:
    """For reports. As segments find their best arms the overall rate rises, and that passes for
    drift. Here each arm has a rate of its own for each value of the attributes, so it does not.
    """
    segments, overall = found.segments, found.overall
    *leading, periods, _, columns = overall.observed.counts.shape
    counts = _scaled(segments.history.counts, found.baselines[..., None])
    groups = replace(segments, history=replace(segments.history, counts=counts)).by(attributes)
    as_arms = groups.history.counts.swapaxes(-4, -3).reshape(*leading, periods, -1, columns)
    if as_arms.shape[-2] > _MOST_REFITTED_RATES:
        return found
    baselines = posterior(overall.experiment, as_arms).baselines
    recent = Observations.of(overall.experiment, segments.whole, now_ms).recent
    totals, grid = _totals(segments, recent, baselines), segments.as_grid(found.baselines)
    return replace(
        found,
        overall=replace(overall, posterior=replace(overall.posterior, baselines=baselines)),
        interactions=fit_interactions(totals, grid, len(segments.shape)),
    )


def _totals(segments: Segments, weighted: Floats, period_baselines: Floats) -> Floats:
    """By segment, with each period and arm weighted as it is in the overall counts given."""
    whole = segments.whole.counts
    weights = np.divide(weighted, whole, np.ones_like(weighted), where=whole != 0)
    return segments.over_time(_scaled(weights, period_baselines[..., None]))


def _rough_baselines(counts: Floats) -> Floats:
    """By period. They keep a sale from passing for the quality of whoever came during it."""
    trials, seen = (counts[..., i].sum(axis=-1).clip(min=0) for i in (IMPRESSIONS, CONVERSIONS))
    rate = seen.sum(axis=-1, keepdims=True) / np.maximum(trials.sum(axis=-1, keepdims=True), 1)
    baselines: Floats = (seen + _PRIOR_CONVERSIONS) / (trials * rate + _PRIOR_CONVERSIONS)
    return baselines


def _scaled(counts: Floats, factors: Floats) -> Floats:
    """With the trials multiplied."""
    scaled = counts.copy()
    scaled[..., IMPRESSIONS] *= factors
    return scaled
