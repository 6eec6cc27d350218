"""Regret with segments, against other methods; and how often a finding is false. In Markdown."""

import argparse
import csv
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from banditd.policy.verdict import RISK
from banditd_sim.truth.scenario import Arm, Attribute, Scenario, load_scenario
from banditd_sim.truth.world import World
from banditd_sim.virtual.compare import Summary
from banditd_sim.virtual.play import play
from banditd_sim.virtual.strategy import Banditd
from benchmarks.regret import print_table
from benchmarks.segment_peers import BanditPerSegment, GreedyTree, LinUcb, VowpalWabbit

KINDS = ("same", "device", "additive", "corner")
# The model's constants were chosen on the first of these alone.
CONDITIONS = {
    "steady": {},
    "delay and drift": {"delay": 0.1, "baseline": (2, 0.5)},
    "small": {"visitors": 30_000, "refresh": 300},
}
PEERS = {"per segment": BanditPerSegment, "tree": GreedyTree, "LinUCB": LinUcb, "VW": VowpalWabbit}
_HILLSTROM_ATTRIBUTES = ("bought", "newbie", "channel", "area")
_RIDGE = 300  # trials


class ClaimRecorder(Banditd):
    """Notes by run whether an attribute was ever shown to matter."""

    def __init__(self, experiment, claims, world):
        super().__init__(experiment, world)
        self.claimed = np.zeros(len(world.visitors), dtype=bool)
        claims.append(self.claimed)

    def decision_by_segment(self, segments, present, now_ms):
        decision = super().decision_by_segment(segments, present, now_ms)
        found = decision.interactions
        for attribute in found.attributes:
            self.claimed |= found.log_evidence(attribute).ravel() > found.log_odds_needed(RISK)
        return decision


def scenario_world(kind, condition, runs, seed):
    scenario = msgspec.structs.replace(load_scenario(f"segments-{kind}"), **CONDITIONS[condition])
    return World.of(scenario, runs, seed)


def hillstrom_world(path, runs, seed):
    """Visits. The truth is a ridge regression for each arm, with a term for each value."""
    rows = list(csv.DictReader(path.read_text().splitlines()))
    values = {name: {row[name]: 1 for row in rows} for name in _HILLSTROM_ATTRIBUTES}
    arms = {row["arm"]: Arm() for row in rows}
    attributes = {name: Attribute(each) for name, each in values.items()}
    world = World.of(Scenario(arms, 64_000, refresh=640, attributes=attributes), runs, seed)
    whens = [world.population.attributes(i) for i in range(len(world.population.numbers))]
    counts = np.zeros((2, len(arms), len(whens)))
    for row in rows:
        place = list(arms).index(row["arm"]), whens.index({name: row[name] for name in values})
        counts[:, *place] = row["impressions"], row["visits"]
    features = np.array([[w[n] == v for n in values for v in values[n]] for w in whens]) * 1.0
    rates = []
    for shown, visits in zip(*counts, strict=True):
        mean = visits.sum() / shown.sum()
        normal = (features.T * shown) @ features + _RIDGE * np.eye(features.shape[1])
        rates.append(mean + features @ np.linalg.solve(normal, (visits - mean * shown) @ features))
    shares, factors = (
        counts[0].sum(axis=0) / counts[0].sum(),
        np.tile(np.transpose(rates), (runs, 1, 1)),
    )
    return replace(world, population=replace(world.population, shares=shares, factors=factors))


def ours(new_world, keys, runs, seed):
    world, claims = new_world(runs, seed), []
    strategy = partial(ClaimRecorder, world.scenario.experiment(keys, "banditd"), claims)
    return Summary.of(play(world, strategy, seed).regret), f"{np.concatenate(claims).mean():.1%}"


def peer(new_world, kind, setting, runs, seed):
    return Summary.of(play(new_world(runs, seed), partial(kind, setting), seed).regret)


def best_setting(pool, worlds, kind, runs, seed):
    """One for all the scenarios of a table, since a user does not know which is theirs."""
    jobs = {s: [pool.submit(peer, w, kind, s, runs, seed) for w in worlds] for s in kind.SETTINGS}
    return min(jobs, key=lambda setting: sum(job.result().mean for job in jobs[setting]))


def compare(pool, title, worlds, options):
    runs, seed, columns = options.runs, options.seed, {}
    mine = [
        [pool.submit(ours, world, keys, runs, seed) for world in worlds.values()]
        for keys in ({"segments": {}}, {})
    ]
    for name, kind in PEERS.items():
        own_runs = options.vw_runs * (title == "steady") if kind is VowpalWabbit else runs
        if own_runs:
            setting = best_setting(pool, worlds.values(), kind, max(own_runs // 5, 1), seed + 1)
            jobs = [pool.submit(peer, w, kind, setting, own_runs, seed) for w in worlds.values()]
            columns[f"{name} at {setting}"] = [job.result() for job in jobs]
    single, segmented = ([job.result() for job in jobs] for jobs in mine)
    columns = {
        "one bandit": [r for r, _ in single],
        **columns,
        "banditd": [r for r, _ in segmented],
    }
    rows = [
        [
            name,
            *(f"{c[i].mean:,.0f} ± {c[i].standard_error:.0f}" for c in columns.values()),
            claimed,
        ]
        for i, (name, (_, claimed)) in enumerate(zip(worlds, segmented, strict=True))
    ]
    totals = ["total", *(f"{sum(each.mean for each in c):,.0f}" for c in columns.values()), ""]
    print_table(title, ["", *columns, "Ever claims"], [*rows, totals] if len(rows) > 1 else rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--vw-runs", type=int, default=20, help="each takes seconds, and 100 MB")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("--hillstrom", type=Path, help="his e-mail test, summed by segment")
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        for condition in options.only:
            worlds = {kind: partial(scenario_world, kind, condition) for kind in KINDS}
            compare(pool, condition, worlds, options)
        if options.hillstrom:
            worlds = {"visits": partial(hillstrom_world, options.hillstrom)}
            compare(pool, "Hillstrom", worlds, options)


if __name__ == "__main__":
    main()
