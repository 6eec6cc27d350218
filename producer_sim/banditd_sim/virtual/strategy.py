"""The daemon's own policies, driven in virtual time."""

from typing import Protocol

import numpy as np
from msgspec.structs import replace

from banditd.model.counts import IMPRESSIONS, Floats, History, Ints, Mask, coarsened
from banditd.model.periods import kept_changes
from banditd.model.segments import Segments
from banditd.policy.by_segment import SegmentedDecision, decide_by_segment
from banditd.policy.commit import best_mean, explore_length
from banditd.policy.decide import Decision, Observations, decide
from banditd.policy.policies import shares, to_points
from banditd_schemas.allocation import POINTS
from banditd_schemas.durations import milliseconds
from banditd_schemas.experiment import Experiment
from banditd_sim.truth.world import World


class Strategy(Protocol):
    """A way to split traffic. benchmarks/ has others to compare with."""

    takes_turns: bool  # visitors go to the arms in rotation, and not at random

    def merged(self, history: History, now_ms: int) -> History:
        """The history as it keeps it, once a step has been added as a period of its own."""

    def split(self, history: History, present: Mask, now_ms: int) -> Floats:
        """Shares of the arms that are present: (run, arm), or (run, segment, arm)."""


class Banditd:
    def __init__(self, experiment: Experiment, world: World) -> None:
        scenario = world.scenario
        # Past tests differ in size, and each one's horizon is its own.
        self._horizons = world.visitors * (experiment.horizon or 0) / scenario.visitors
        window_ms = round(scenario.window * milliseconds(scenario.duration))
        window = f"{min(max(window_ms, 1), milliseconds('400d')) / 1000}s"
        self._experiment = replace(experiment, window=window, remember=None)
        self._wait_ms = window_ms if world.mean_delays.any() else 0
        self._explored_ms: int | None = None
        self._winners: Ints | None = None
        self._population = world.population
        self.takes_turns = experiment.policy == "etc"

    def merged(self, history: History, now_ms: int) -> History:
        changes, segmented = kept_changes(self._experiment.policy), bool(self._population)
        return coarsened(history, now_ms, self._explored_ms, changes, segmented=segmented)

    def split(self, history: History, present: Mask, now_ms: int) -> Floats:
        if not self._population:
            return self._overall_split(history, present, now_ms)
        segments = self.segments(history)
        if not (self._experiment.segments and self._experiment.learns and len(history.starts_ms)):
            return self._overall_split(segments.whole, present, now_ms)[:, None]
        found = self.decision_by_segment(segments, present, now_ms)
        return to_points(shares(self._among(present), found.preferred[..., present])) / POINTS

    def segments(self, history: History) -> Segments:
        assert self._population
        return Segments(self._population.segmentation.shape, self._population.numbers, history)

    def decision_by_segment(
        self, segments: Segments, present: Mask, now_ms: int
    ) -> SegmentedDecision:
        remaining = self._remaining(segments.history)
        return decide_by_segment(self._experiment, segments, present, remaining, now_ms)

    def _overall_split(self, history: History, present: Mask, now_ms: int) -> Floats:
        experiment = self._among(present)
        if experiment.policy == "etc" and self._winners is None:
            self._explore(History(history.starts_ms, history.counts[:, :, present]), now_ms)
        if self._winners is not None:
            return np.eye(len(present))[np.flatnonzero(present)[self._winners]][:, present]
        preferred = np.zeros((len(history.counts), len(experiment.arms)))
        if experiment.learns:
            preferred = self.decision(history, present, now_ms).preferred[:, present]
        return to_points(shares(experiment, preferred)) / POINTS

    def decision(self, history: History, present: Mask, now_ms: int) -> Decision:
        observed = Observations.of(self._experiment, history, now_ms)
        return decide(self._experiment, observed, present, self._remaining(history))

    def _remaining(self, history: History) -> Floats:
        shown = history.counts[..., IMPRESSIONS]
        remaining: Floats = self._horizons - shown.sum(axis=tuple(range(1, shown.ndim)))
        return np.maximum(remaining, 0)

    def _among(self, present: Mask) -> Experiment:
        whole = self._experiment
        arms = tuple(arm for arm, there in zip(whole.arms, present, strict=True) if there)
        weights, minimums = (
            {arm: share for arm, share in table.items() if arm in arms}
            for table in (whole.weights, whole.min_weights)
        )
        return replace(whole, arms=arms, weights=weights, min_weights=minimums)

    def _explore(self, history: History, now_ms: int) -> None:
        shown = history.counts[..., IMPRESSIONS].sum(axis=1)
        if self._explored_ms is None and shown.min() >= explore_length(self._experiment):
            self._explored_ms = now_ms
        if self._explored_ms is not None and now_ms >= self._explored_ms + self._wait_ms:
            self._winners = best_mean(
                history.before(self._explored_ms).counts, self._experiment.better
            )
