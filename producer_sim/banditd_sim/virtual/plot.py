"""Regret and traffic share over time."""

from pathlib import Path

import numpy as np

from banditd.errors import UserError
from banditd_sim.truth.scenario import Scenario
from banditd_sim.truth.world import World
from banditd_sim.virtual.play import Outcome


def draw(file: Path, title: str, scenario: Scenario, outcomes: dict[str, Outcome]) -> None:
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        raise UserError("--plot needs matplotlib: install banditd[sim]") from None
    matplotlib.rcParams["text.parse_math"] = False
    figure = Figure(figsize=(10, 3.6), dpi=110, layout="constrained")
    figure.suptitle(title)
    regret, traffic = figure.subplots(1, 2)
    first, outcome = next(iter(outcomes.items()))
    visitors = World.of(scenario, 1).arrivals(len(outcome.regret_over_time))[1:, 0]
    lines = [regret.plot(visitors, each.regret_over_time)[0] for each in outcomes.values()]
    regret.legend(lines, list(outcomes), frameon=False)
    regret.set(xlabel="visitors", ylabel="mean regret so far", ylim=(0, None))
    colours = matplotlib.colormaps["Set2"](np.arange(len(scenario.arms)) % 8)
    bands = traffic.stackplot(visitors, outcome.shares_over_time.T, colors=colours)
    traffic.legend(bands[:8], list(scenario.arms)[:8], loc="center right")
    traffic.set(xlabel="visitors", ylabel=f"mean share of traffic: {first}", ylim=(0, 1))
    for axes in (regret, traffic):
        axes.set_xlim(0, scenario.visitors)
        axes.spines[["top", "right"]].set_visible(False)
    try:
        figure.savefig(file)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot write {file}: {error}") from None
