"""`banditd-sim simulate`: policies side by side."""

from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from banditd.errors import UserError
from banditd.tables import console, table
from banditd_schemas.experiment import Experiment
from banditd_sim.progress import progress_bar
from banditd_sim.truth.scenario import Scenario, load_scenario
from banditd_sim.truth.world import World
from banditd_sim.virtual.play import play
from banditd_sim.virtual.strategy import Banditd


class Summary(msgspec.Struct):
    """Of expected regret, over runs."""

    mean: float
    standard_error: float
    median: float
    p95: float

    @classmethod
    def of(cls, regret: np.ndarray) -> "Summary":
        error = regret.std(ddof=min(len(regret) - 1, 1)) / np.sqrt(len(regret))
        return cls(*map(float, (regret.mean(), error, *np.quantile(regret, [0.5, 0.95]))))


def experiments_of(scenario: Scenario, chosen: list[str]) -> dict[str, Experiment]:
    usual: dict[str, dict[str, Any]] = {
        name: {"policy": name} for name in ("thompson", "horizon", "fixed")
    }
    known = usual | {"top-two": {"policy": "top-two"}} | scenario.policies
    if scenario.attributes:
        usual = {"thompson": {}, "unsegmented": {"segments": {}}, "fixed": usual["fixed"]}
        known = usual | known
    for name in set(chosen) - known.keys():
        raise UserError(f"--policy {name!r}: this scenario has {', '.join(known)}")
    names = chosen or scenario.policies or usual
    return {name: scenario.experiment(known[name], f"policies.{name}") for name in names}


def simulate(
    name: str, policies: list[str], runs: int, seed: int, plot: Path | None, *, as_json: bool
) -> None:
    scenario = load_scenario(name)
    experiments = experiments_of(scenario, policies)
    world = World.of(scenario, runs, seed)
    with progress_bar("simulating", runs * len(experiments)) as advance:
        outcomes = {
            label: play(world, partial(Banditd, e), seed, advance)
            for label, e in experiments.items()
        }
    summaries = {label: Summary.of(outcome.regret) for label, outcome in outcomes.items()}
    title = f"{name}: expected regret over {scenario.visitors:,} visitors, {runs:,} runs"
    report(title, {"scenario": name, "runs": runs, "seed": seed}, summaries, as_json=as_json)
    if plot:
        from banditd_sim.virtual.plot import draw

        draw(plot, title, scenario, outcomes)


def report(
    title: str, facts: dict[str, object], summaries: dict[str, Summary], *, as_json: bool
) -> None:
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(facts | {"policies": summaries})).decode())
        return
    rows = (
        (label, *(f"{figure:,.1f}" for figure in msgspec.structs.astuple(summary)))
        for label, summary in summaries.items()
    )
    headings = ["policy", "mean regret", "standard error", "median", "95th percentile"]
    console().print(f"{title}\n", table(headings, rows))
