"""Regret of banditd and of other methods, and how true its own estimates are. Prints Markdown."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from banditd.model.counts import IMPRESSIONS
from banditd.model.maturity import matured
from banditd.model.posterior import posterior
from banditd.model.regret import estimate_regret
from banditd_schemas.durations import milliseconds
from banditd_sim.truth.scenario import load_scenario
from banditd_sim.truth.world import World
from banditd_sim.virtual.compare import Summary
from banditd_sim.virtual.past import read_tests, worlds_of
from banditd_sim.virtual.play import end_ms, even_split_regret, play
from banditd_sim.virtual.strategy import Banditd
from benchmarks.baselines import Discounted, PeriodWeighted, Textbook, WaitsOutTheWindow

# Every scenario that was at hand while the estimator's constants were chosen.
TUNED = ["three-arm", "delayed", "fading", "both", "identical", "twenty", "revenue"]
TUNED += ["daily", "rare", "newcomer", "slow-best", "swap"]
# Choose no constant by these. One that has been used so moves to the list above.
HELD_OUT = ["step-down", "step-up", "rising", "short-delay", "heavy-tail", "traffic-bursts"]
HELD_OUT += ["rate-bursts", "launch", "sale", "shop", "two-arm", "eight"]
PAST = "past tests"

PEERS = {
    "textbook": Textbook,
    "waits": WaitsOutTheWindow,
    "period-weighted": PeriodWeighted,
    "discounted": Discounted,
}
OURS = {"banditd": {}, "horizon": {"policy": "horizon"}, "half_life": {"half_life": "1d"}}

_REHEARSAL_RUNS = 100
_CLEARLY_WORSE = 3  # standard errors
_RUNS_PER_PAST_TEST = 5


@dataclass(frozen=True)
class Case:
    name: str
    world: World
    rehearsal: World  # a smaller one, on which each peer's setting is chosen

    @property
    def methods(self):
        """A peer is left out only where its regret is known without playing."""
        if not even_split_regret(self.world).any():
            return ["banditd"]
        peers = [peer for peer in PEERS if peer != "waits" or self.world.mean_delays.any()]
        horizon = [] if self.name in HELD_OUT else ["horizon"]  # slow, and not in the comparison
        half_life = ["half_life"] if self.name == "swap" else []
        return [*peers, "banditd", *horizon, *half_life]


@dataclass(frozen=True)
class Accuracy:
    truth: float
    estimate: float
    coverage: float

    @classmethod
    def of(cls, truth, estimate, lower, upper):
        return cls(truth.mean(), estimate.mean(), ((lower <= truth) & (truth <= upper)).mean())


@dataclass(frozen=True)
class Result:
    regret: Summary
    setting: float | None = None
    estimates: dict[str, Accuracy] | None = None


def measure(case, method, seed):
    if method in PEERS:
        return measure_peer(case, PEERS[method], seed)
    experiment = case.world.scenario.experiment(OURS[method], method)
    outcome = play(case.world, partial(Banditd, experiment), seed)
    estimates = check_estimates(case.world, experiment, outcome) if method == "banditd" else None
    return Result(Summary.of(outcome.regret), estimates=estimates)


def measure_peer(case, peer, seed):
    setting = None
    if peer is not Textbook:
        setting = best_setting(case.rehearsal, peer, seed + 1)
        peer = partial(peer, setting)
    return Result(Summary.of(play(case.world, peer, seed).regret), setting)


def best_setting(world, peer, seed):
    """Regret has one dip along the settings, so the search ends once it has clearly risen."""
    means = {}
    for setting in peer.SETTINGS:
        regret = Summary.of(play(world, partial(peer, setting), seed).regret)
        means[setting] = regret.mean
        if regret.mean - min(means.values()) > _CLEARLY_WORSE * regret.standard_error:
            break
    return min(means, key=means.get)


def check_estimates(world, experiment, outcome):
    """What the daemon would report at the end of each run, against that run's truth."""
    window_ms = round(world.scenario.window * milliseconds(world.scenario.duration))
    evidence = [matured(h, window_ms, end_ms(world)).history.counts for h in outcome.histories]
    parts = [estimate_regret(posterior(experiment, c), c[..., IMPRESSIONS]) for c in evidence]

    def reported(*fields):
        return (np.concatenate([getattr(part, field) for part in parts]) for field in fields)

    saved = even_split_regret(world) - outcome.regret
    return {
        "saved": Accuracy.of(saved, *reported("saved", "saved_lower", "saved_upper")),
        "regret": Accuracy.of(outcome.regret, *reported("estimate", "lower", "upper")),
    }


def print_table(title, headings, rows):
    print(f"\n{title}\n")
    for row in (headings, ["---", *["--:"] * (len(headings) - 1)], *rows):
        print(f"| {' | '.join(row)} |")


def label(name):
    return name if name == PAST else f"`{name}`" + (" (tuned)" if name in TUNED else "")


def figure(number):
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.1f}"


def regret_cell(result):
    if not result:
        return ""
    regret, setting = result.regret, f" at {result.setting:g}" if result.setting else ""
    return f"{figure(regret.mean)} ± {figure(regret.standard_error)} ({regret.p95:,.0f}){setting}"


def print_regret(cases, results):
    methods = [*PEERS, *OURS]
    print_table(
        "Mean expected regret ± standard error (95th percentile). A peer's setting follows `at`: "
        "the share of the window waited, refreshes in a period, or half-life in run lengths.",
        ["Scenario", "even split", *methods],
        (
            [
                label(case.name),
                figure(even_split_regret(case.world).mean()),
                *(regret_cell(results[case.name].get(method)) for method in methods),
            ]
            for case in cases
        ),
    )


def print_ratios(results):
    rows, ratios = [], {}
    for name, by_method in results.items():
        means = {method: result.regret.mean for method, result in by_method.items()}
        if best := min((peer for peer in PEERS if peer in means), key=means.get, default=None):
            ours, theirs = means["banditd"], means[best]
            ratios[name] = ours / theirs
            rows.append([label(name), best, figure(theirs), figure(ours), f"{ours / theirs:.2f}"])
    print_table(
        "banditd's defaults against the best other method for each scenario. Below 1 is better.",
        ["Scenario", "Best other method", "Its regret", "banditd's", "Ratio"],
        rows,
    )
    rows = []
    for group, names in {"held out": HELD_OUT, "tuned": TUNED, "all": HELD_OUT + TUNED}.items():
        if among := [ratios[name] for name in names if name in ratios]:
            spread = (f"{ratio:.2f}" for ratio in np.quantile(among, [0, 0.5, 1]))
            rows.append([group, str(len(among)), *spread])
    print_table("That ratio:", ["Scenarios", "Number", "Lowest", "Median", "Highest"], rows)


def print_estimates(results):
    def cells(estimates):
        for each in estimates.values():
            yield from (figure(each.truth), figure(each.estimate), f"{each.coverage:.0%}")

    print_table(
        "banditd's own figures: their mean, and how often the 90% interval covers the truth.",
        ["Scenario", "True saved", "Estimate", "Covered", "True regret", "Estimate", "Covered"],
        ([label(name), *cells(each["banditd"].estimates)] for name, each in results.items()),
    )


def scenario_case(name, runs):
    scenario = load_scenario(name)
    return Case(name, World.of(scenario, runs), World.of(scenario, min(runs, _REHEARSAL_RUNS)))


def past_case(path):
    tests = [test for test in read_tests(path, {}) if len(test) == 4]
    return Case(PAST, *worlds_of(tests, _RUNS_PER_PAST_TEST), *worlds_of(tests[::2], 1))


def main():
    every = HELD_OUT + TUNED
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", choices=every, default=every, metavar="SCENARIO")
    parser.add_argument("--past", type=Path, help="also replay the four-arm tests of this CSV")
    parser.add_argument("--processes", type=int, help="default: one for each core")
    options = parser.parse_args()
    cases = [scenario_case(name, options.runs) for name in options.only]
    cases += [past_case(options.past)] if options.past else []
    with ProcessPoolExecutor(options.processes) as pool:
        jobs = {
            case.name: {m: pool.submit(measure, case, m, options.seed) for m in case.methods}
            for case in cases
        }
    results = {name: {m: job.result() for m, job in each.items()} for name, each in jobs.items()}
    print(f"{options.runs:,} runs of each scenario, from seed {options.seed}.")
    print_regret(cases, results)
    print_ratios(results)
    print_estimates(results)


if __name__ == "__main__":
    main()
