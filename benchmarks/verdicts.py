"""How often the lift's interval and the verdict are ever wrong, and how soon a verdict comes."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from msgspec.structs import replace

from banditd.model.counts import IMPRESSIONS
from banditd.model.lift import contrast
from banditd.policy.verdict import RISK
from banditd_sim.truth.scenario import load_scenario
from banditd_sim.truth.world import World
from banditd_sim.virtual.play import play
from banditd_sim.virtual.strategy import Banditd

# Scenario, policy, and whether its arms are all made like the first.
VALIDITY = [
    ("three-arm", "thompson", False),
    ("three-arm", "fixed", True),
    ("both", "thompson", False),
    ("both", "top-two", True),
    ("slow-best", "top-two", False),
    ("revenue", "thompson", False),
    ("revenue", "top-two", True),
    ("twenty", "top-two", False),
    ("twenty", "top-two", True),
]
# Scenario, and visitors enough for most runs of each policy to reach a verdict.
SPEED = [
    ("three-arm", {"fixed": 80_000, "top-two": 80_000, "thompson": 150_000}, 1000),
    ("eight", {"fixed": 240_000, "top-two": 120_000}, 2000),
]


class VerdictRecorder(Banditd):
    """Looks at every refresh, and notes by run what it has ever seen."""

    def __init__(self, experiment, recorders, world):
        super().__init__(experiment, world)
        recorders.append(self)
        means = world.first_rates * world.mean_values
        self.ratios, self.gaps = means / means[:, :1], means.max(axis=1, keepdims=True) - means
        self.missed = np.zeros(means.shape, dtype=bool)
        self.false_winner = np.zeros(len(means), dtype=bool)
        self.visitors, self.regret = np.full(len(means), np.inf), np.zeros(len(means))
        self._last = None

    def decision(self, history, present, now_ms):
        if self._last is None or self._last[0] != now_ms:
            self._last = now_ms, super().decision(history, present, now_ms)
        return self._last[1]

    def split(self, history, present, now_ms):
        decision = self.decision(history, present, now_ms)
        lower, upper = contrast(decision.observed.comparable, 0).interval(RISK)
        self.missed |= (self.ratios < lower) | (self.ratios > upper)
        won, leader = decision.standing.has_winner, decision.standing.leader
        sole_best = (self.gaps == 0) & ((self.gaps == 0).sum(axis=1, keepdims=True) == 1)
        self.false_winner |= won & ~sole_best[np.arange(len(won)), leader]
        shown, waiting = history.counts[..., IMPRESSIONS].sum(axis=1), np.isinf(self.visitors)
        self.regret[waiting] = (shown * self.gaps).sum(axis=1)[waiting]
        self.visitors[waiting & won] = shown.sum(axis=1)[waiting & won]
        return super().split(history, present, now_ms)


def watch(scenario, policy, runs, seed):
    """A function from a VerdictRecorder's attribute to its values in all runs."""
    recorders, experiment = [], scenario.experiment({"policy": policy}, policy)
    play(World.of(scenario, runs), partial(VerdictRecorder, experiment, recorders), seed)
    return lambda name: np.concatenate([getattr(each, name) for each in recorders])


def validity(name, policy, alike, runs, seed):
    scenario = load_scenario(name)
    if alike:
        scenario = replace(
            scenario, arms=dict.fromkeys(scenario.arms, next(iter(scenario.arms.values())))
        )
    seen = watch(scenario, policy, runs, seed)
    missed = seen("missed")[:, 1:].mean(axis=0)
    label = f"`{name}`{', arms alike' if alike else ''} | {policy}"
    rates = missed.mean(), missed.max(), seen("false_winner").mean()
    return f"| {label} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |"


def speed(name, policy, visitors, refresh, runs, seed):
    seen = watch(
        replace(load_scenario(name), visitors=visitors, refresh=refresh), policy, runs, seed
    )
    median, reached = np.median(seen("visitors")), np.isfinite(seen("visitors")).mean()
    figures = f"{median:,.0f} | {np.median(seen('regret')):,.0f}" if reached > 0.5 else " | "
    return f"| `{name}` | {policy} | {figures} | {reached:.0%} by {visitors:,} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    common = options.runs, options.seed
    with ProcessPoolExecutor() as pool:
        checks = [pool.submit(validity, *job, *common) for job in VALIDITY]
        races = [
            pool.submit(speed, name, policy, visitors, refresh, *common)
            for name, policies, refresh in SPEED
            for policy, visitors in policies.items()
        ]
        print("| Scenario | Policy | Interval ever misses | Worst arm | A false winner |")
        print("|---|---|--:|--:|--:|", *(each.result() for each in checks), sep="\n")
        print(
            "\n| Scenario | Policy | Median visitors | Median regret until then | With a verdict |"
        )
        print("|---|---|--:|--:|---|", *(each.result() for each in races), sep="\n")


if __name__ == "__main__":
    main()
