"""From counts to the split that a policy wants. The daemon and the simulator both call this.

Leading axes hold experiments in the one and runs in the other.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from banditd.model.best import prob_best
from banditd.model.counts import Floats, History, Mask
from banditd.model.maturity import matured
from banditd.model.posterior import Posterior, posterior
from banditd.policy.horizon import horizon_shares
from banditd.policy.top_two import top_two_shares
from banditd.policy.verdict import Standing, standing
from banditd_schemas.experiment import Experiment


@dataclass(frozen=True)
class Observations:
    counts: Floats
    recent: Floats  # faded by `half_life`: weights forget, and what is reported does not
    comparable: Floats  # what intervals and verdicts go by
    stratified: bool = False  # whether `comparable` has an axis of strata before its periods

    @classmethod
    def of(cls, experiment: Experiment, history: History, now_ms: int) -> "Observations":
        scaled, comparable = matured(history, experiment.window_ms, now_ms)
        recent = scaled.faded(experiment.half_life_ms, now_ms)
        return cls(scaled.counts, recent, comparable)


@dataclass(frozen=True)
class Decision:
    """Arrays have a place for every arm, and are 0 for those that are not eligible."""

    experiment: Experiment
    observed: Observations
    eligible: Mask
    remaining: Floats
    posterior: Posterior

    @cached_property
    def chances(self) -> Floats:
        """Of being the best."""
        return self._by_arm(prob_best(self.posterior.belief.only(self.eligible)))

    @cached_property
    def standing(self) -> Standing:
        merit, better = self.posterior.belief.mean, self.experiment.better
        counts, stratified = self.observed.comparable, self.observed.stratified
        return standing(counts, merit, self.eligible, better, stratified=stratified)

    @cached_property
    def preferred(self) -> Floats:
        """The split that a learning policy wants, before any floor."""
        if self.experiment.policy == "horizon":
            counts, arms = self.observed.recent, self.eligible
            return self._by_arm(horizon_shares(self.posterior, counts, arms, self.remaining))
        if self.experiment.policy == "top-two":
            return top_two_shares(self.chances, self.standing)
        return self.chances

    def _by_arm(self, of_eligible: Floats) -> Floats:
        values = np.zeros((*of_eligible.shape[:-1], len(self.eligible)))
        values[..., self.eligible] = of_eligible
        return values


def decide(
    experiment: Experiment, observed: Observations, eligible: Mask, remaining: Floats
) -> Decision:
    """`remaining` is the impressions still to come, which only `horizon` goes by."""
    return Decision(
        experiment, observed, eligible, remaining, posterior(experiment, observed.recent)
    )
