"""The truth that a policy never sees. Virtual-time runs and live traffic both draw from it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from banditd.model.counts import Floats, Ints, Mask
from banditd_sim.scenario import Scenario


@dataclass(frozen=True)
class World:
    """Arrays have the axes (run, arm). `progress` goes from 0 to 1 over the run."""

    scenario: Scenario
    first_rates: Floats
    later_rates: Floats
    visitors: Ints  # by run

    @classmethod
    def of(cls, scenario: Scenario, runs: int) -> "World":
        arms = scenario.arms.values()
        first = [arm.rate for arm in arms]
        later = [arm.rate if arm.later_rate is None else arm.later_rate for arm in arms]
        tiled = (np.tile(rates, (runs, 1)) for rates in (first, later))
        return cls(scenario, next(tiled), next(tiled), np.full(runs, scenario.visitors))

    def part(self, runs: slice) -> "World":
        first, later = self.first_rates[runs], self.later_rates[runs]
        return replace(self, first_rates=first, later_rates=later, visitors=self.visitors[runs])

    @property
    def mean_values(self) -> Floats:
        return np.array([1.0 if a.value is None else a.value for a in self.scenario.arms.values()])

    @property
    def mean_delays(self) -> Floats:
        usual = self.scenario.delay
        return np.array(
            [usual if a.delay is None else a.delay for a in self.scenario.arms.values()]
        )

    def present(self, progress: float) -> Mask:
        return np.array([arm.joins <= progress for arm in self.scenario.arms.values()])

    def rates(self, progress: float) -> Floats:
        first, last = self.scenario.baseline
        cycle = 1 + self.scenario.swing * math.sin(2 * math.pi * self.scenario.cycles * progress)
        factor = first * math.pow(last / first, progress) * cycle
        plain = self.first_rates if progress < 0.5 else self.later_rates
        return np.minimum(plain * factor, 1)

    def gaps(self, progress: float) -> Floats:
        """What one visitor on each arm gives up against the best, in expectation."""
        means = self.rates(progress) * self.mean_values
        gaps: Floats = means[:, self.present(progress)].max(axis=1, keepdims=True) - means
        return gaps

    def draw_values(self, rng: np.random.Generator, arms: Ints) -> Floats:
        means = self.mean_values[arms]
        if self.scenario.reward == "binary":
            return means
        spreads = np.array([arm.spread for arm in self.scenario.arms.values()])[arms]
        if self.scenario.values == "normal":
            return rng.normal(means, spreads)
        log_variance = np.log1p((spreads / means) ** 2)
        values: Floats = rng.lognormal(np.log(means) - log_variance / 2, np.sqrt(log_variance))
        return values

    def draw_delays(self, rng: np.random.Generator, arms: Ints) -> Floats:
        """Exponential, given that it is within the window."""
        means = self.mean_delays
        within = -np.expm1(-self.scenario.window / np.maximum(means, 1e-12))
        delays: Floats = -means[arms] * np.log1p(-rng.random(len(arms)) * within[arms])
        return delays
