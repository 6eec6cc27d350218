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
        """Of a trial that converts."""
        return np.array([arm.mean_total for arm in self.scenario.arms.values()])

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
        """The totals of trials that convert."""
        if self.scenario.reward == "binary":
            return np.ones(len(arms))
        if not self.scenario.shop:
            return self._draw_orders(rng, arms)
        repeats, refunds = np.array([(a.repeats, a.refunds) for a in self.scenario.arms.values()]).T
        kept = rng.binomial(rng.geometric(1 - repeats[arms]), 1 - refunds[arms])
        buyers = np.repeat(np.arange(len(arms)), kept)
        return np.bincount(buyers, self._draw_orders(rng, arms[buyers]), len(arms)).astype(float)

    def _draw_orders(self, rng: np.random.Generator, arms: Ints) -> Floats:
        means, spreads = np.array([(a.value, a.spread) for a in self.scenario.arms.values()])[
            arms
        ].T
        if self.scenario.values == "normal":
            return np.asarray(rng.normal(means, spreads))
        log_variance = np.log1p((spreads / means) ** 2)
        values: Floats = rng.lognormal(np.log(means) - log_variance / 2, np.sqrt(log_variance))
        return values

    def draw_delays(self, rng: np.random.Generator, arms: Ints) -> Floats:
        """Exponential, given that it is within the window."""
        means = self.mean_delays
        within = -np.expm1(-self.scenario.window / np.maximum(means, 1e-12))
        delays: Floats = -means[arms] * np.log1p(-rng.random(len(arms)) * within[arms])
        return delays
