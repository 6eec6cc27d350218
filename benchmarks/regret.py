"""Regret of banditd's policies and of the baselines, all in one run."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from banditd.model.posterior import posterior
from banditd.model.regret import estimate_regret
from banditd.tables import console, table
from banditd_sim.compare import Summary
from banditd_sim.past import read_tests, worlds_of
from banditd_sim.scenario import load_scenario
from banditd_sim.strategy import Banditd
from banditd_sim.virtual import play
from banditd_sim.world import World
from benchmarks.baselines import PeriodWeighted, Textbook, WaitsOutTheWindow

MAIN = ["three-arm", "delayed", "fading", "both"]
OTHERS = ["daily", "rare", "twenty", "revenue", "newcomer", "slow-best", "swap"]
PERIODS = [1, 3, 10, 30]  # in refreshes; the best for each scenario is reported

BASELINES = {"textbook": Textbook, "waits": WaitsOutTheWindow}
BASELINES |= {length: partial(PeriodWeighted, length) for length in PERIODS}
OURS = {"banditd": {}, "horizon": {"policy": "horizon"}, "half_life": {"half_life": "1d"}}
OURS |= {"even": {"policy": "fixed"}}


def outcome_of(world, label, seed):
    if label in BASELINES:
        return play(world, BASELINES[label], seed)
    return play(world, partial(Banditd, world.scenario.experiment(OURS[label], label)), seed)


def measure(runs, seed, job):
    """Regret; and for the default policy, its own estimate's mean and coverage."""
    name, label = job
    world = World.of(load_scenario(name), runs)
    outcome = outcome_of(world, label, seed)
    if label != "banditd":
        return Summary.of(outcome.regret), None
    experiment = world.scenario.experiment({}, label)
    parts = [
        estimate_regret(posterior(experiment, h.counts), h.counts[..., 0])
        for h in outcome.histories
    ]
    estimate, lower, upper = (
        np.concatenate([getattr(part, field) for part in parts])
        for field in ("estimate", "lower", "upper")
    )
    covered = (lower <= outcome.regret) & (outcome.regret <= upper)
    return Summary.of(outcome.regret), (estimate.mean(), covered.mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--past", type=Path, help="also replay the four-arm tests of this CSV")
    options = parser.parse_args()
    labels = ["even", "textbook", "waits", "banditd", "horizon"]
    jobs = [(name, label) for name in MAIN for label in labels + PERIODS]
    jobs += [(name, label) for name in OTHERS for label in labels if label != "waits"]
    jobs += [("identical", "banditd"), ("swap", "half_life")]
    with ProcessPoolExecutor() as pool:
        results = dict(
            zip(jobs, pool.map(partial(measure, options.runs, options.seed), jobs), strict=True)
        )

    def cell(name, label):
        if (name, label) not in results:
            return ""
        summary = results[name, label][0]
        return f"{summary.mean:,.1f} ± {summary.standard_error:.1f} ({summary.p95:,.0f})"

    def best_period(name):
        length = min(PERIODS, key=lambda length: results[name, length][0].mean)
        return f"{cell(name, length)} at {length * load_scenario(name).refresh}"

    out = console()
    out.print(f"Mean expected regret ± standard error (95th percentile), {options.runs:,} runs")
    rows = [[name, *(cell(name, label) for label in labels), best_period(name)] for name in MAIN]
    out.print(table(["scenario", *labels, "period-weighted"], rows))
    labels = ["even", "textbook", "banditd", "horizon", "half_life"]
    out.print(
        table(["scenario", *labels], ([n, *(cell(n, label) for label in labels)] for n in OTHERS))
    )
    rows = (
        [name, f"{summary.mean:.1f}", f"{own[0]:.1f}", f"{own[1]:.1%}"]
        for (name, _), (summary, own) in results.items()
        if own
    )
    out.print(table(["scenario", "true regret", "estimate", "90% interval covers"], rows))
    if options.past:
        (world,) = worlds_of([test for test in read_tests(options.past, {}) if len(test) == 4], 5)
        for label in ("even", "textbook", "banditd", "horizon"):
            print(
                f"{label}: {outcome_of(world, label, options.seed).regret.mean():.1f} lost per test"
            )


if __name__ == "__main__":
    main()
