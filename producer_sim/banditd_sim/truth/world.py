"""The truth that a policy never sees. Virtual-time runs and live traffic both draw from it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from banditd.model.counts import Floats, Ints, Mask
from banditd_sim.truth.population import Population
from banditd_sim.truth.scenario import Scenario, Spell

_LOG_DELAY_SPREAD = 2  # the slowest tenth of conversions take 13 times the median or more


@dataclass(frozen=True)
class World:
    """Arrays have the axes (run, arm). `progress` goes from 0 to 1 over the run."""

    scenario: Scenario
    first_rates: Floats
    later_rates: Floats
    visitors: Ints  # by run
    population: Population | None = None  # with one, `rates` and `gaps` are (run, segment, arm)

    @classmethod
    def of(cls, scenario: Scenario, runs: int, seed: int = 0) -> "World":
        arms = scenario.arms.values()
        first = [arm.rate for arm in arms]
        later = [arm.rate if arm.later_rate is None else arm.later_rate for arm in arms]
        tiled = (np.tile(rates, (runs, 1)) for rates in (first, later))
        population = Population.of(scenario, runs, seed) if scenario.attributes else None
        return cls(scenario, next(tiled), next(tiled), np.full(runs, scenario.visitors), population)

    def part(self, runs: slice) -> "World":
        first, later = self.first_rates[runs], self.later_rates[runs]
        population = self.population.part(runs) if self.population else None
        return World(self.scenario, first, later, self.visitors[runs], population)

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

    def arrivals(self, steps: int) -> Ints:
        """(step, run): the visitors so far, at the start and after each of these equal steps."""
        if not self.scenario.spells:
            return np.arange(steps + 1)[:, None] * self.visitors // steps
        shares = np.interp(np.linspace(0, 1, steps + 1), *self._traffic())
        return np.rint(shares[:, None] * self.visitors).astype(np.int64)

    def progress_at(self, share_of_visitors: float) -> float:
        """When this share of the visitors has arrived."""
        times, shares = self._traffic()
        return float(np.interp(share_of_visitors, shares, times))

    def _traffic(self) -> tuple[Floats, Floats]:
        """The times at which the pace changes, and the share of visitors who have come by each."""
        spells = self.scenario.spells.values()
        times = np.unique([0.0, 1.0, *(s.starts for s in spells), *(s.ends for s in spells)])
        paces = [math.prod(spell.traffic for spell in self._spells(time)) for time in times[:-1]]
        arrived = np.append(0, np.cumsum(np.diff(times) * paces))
        return times, arrived / arrived[-1]

    def _spells(self, progress: float) -> list[Spell]:
        return [s for s in self.scenario.spells.values() if s.starts <= progress < s.ends]

    def rates(self, progress: float) -> Floats:
        first, last = self.scenario.baseline
        cycle = 1 + self.scenario.swing * math.sin(2 * math.pi * self.scenario.cycles * progress)
        factor = first * math.pow(last / first, progress) * cycle
        factor *= math.prod(spell.baseline for spell in self._spells(progress))
        plain = self.first_rates if progress < 0.5 else self.later_rates
        if self.population:
            plain = plain[:, None] * self.population.factors
        return np.minimum(plain * factor, 1)

    def gaps(self, progress: float) -> Floats:
        """What one visitor on each arm gives up against the best, in expectation."""
        means = self.rates(progress) * self.mean_values
        gaps: Floats = means[..., self.present(progress)].max(axis=-1, keepdims=True) - means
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
        """Given that they are within the window."""
        means, window, luck = self.mean_delays, self.scenario.window, rng.random(len(arms))
        delays: Floats
        if self.scenario.delays == "exponential":
            within = -np.expm1(-window / np.maximum(means, 1e-12))
            delays = -means[arms] * np.log1p(-luck * within[arms])
        else:
            medians = means * math.exp(-(_LOG_DELAY_SPREAD**2) / 2)
            longest = max(window, 1e-300) / np.maximum(medians, 1e-12)  # in medians
            within = special.ndtr(np.log(longest) / _LOG_DELAY_SPREAD)
            delays = medians[arms] * np.exp(_LOG_DELAY_SPREAD * special.ndtri(luck * within[arms]))
        return delays
