"""Who a scenario's visitors are: their segments, and what each segment makes of each arm."""

import math
from dataclasses import dataclass, replace

import numpy as np

from banditd.model.counts import Floats, Ints
from banditd_schemas.segments import Segmentation
from banditd_sim.truth.scenario import Scenario


@dataclass(frozen=True)
class Population:
    segmentation: Segmentation
    numbers: Ints  # of the segments that have visitors
    shares: Floats  # by segment
    factors: Floats  # (run, segment, arm): on the arms' own rates

    @classmethod
    def of(cls, scenario: Scenario, runs: int, seed: int) -> "Population":
        """Each run draws base rates and effects of its own."""
        segmentation, rng = Segmentation.of(scenario.declared), np.random.default_rng(seed)
        everyone = np.arange(math.prod(segmentation.shape))
        places = np.unravel_index(everyone, segmentation.shape)
        shares, logs = np.ones(len(everyone)), np.zeros((runs, len(everyone), len(scenario.arms)))
        for name, values, place in zip(*segmentation, places, strict=True):
            attribute = scenario.attributes[name]
            shares *= np.array([attribute.values.get(value, 0) for value in values])[place]
            base = rng.normal(0, attribute.base_spread, (runs, len(values), 1))
            effects = rng.normal(0, attribute.effect_spread, (runs, len(values), logs.shape[-1]))
            logs += (base + effects)[:, place]

        usual = np.array([arm.rate for arm in scenario.arms.values()])
        rates = np.tile(usual, (len(everyone), 1))
        for segment in scenario.segments.values():
            whens = map(segmentation.when, everyone.tolist())
            within = [segment.when.items() <= when.items() for when in whens]
            for arm, rate in segment.rates.items():
                rates[within, list(scenario.arms).index(arm)] = rate
        factors, numbers = np.exp(logs) * rates / usual, np.flatnonzero(shares)
        return cls(segmentation, numbers, shares[numbers] / shares.sum(), factors[:, numbers])

    def part(self, runs: slice) -> "Population":
        return replace(self, factors=self.factors[runs])

    def attributes(self, segment: int) -> dict[str, str]:
        return self.segmentation.when(int(self.numbers[segment]))
