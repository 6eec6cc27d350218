"""The reference run: textbook Thompson sampling, one visitor at a time, through our posterior."""

from dataclasses import dataclass

import numpy as np

from banditd.model.counts import COLUMNS, CONVERSIONS, IMPRESSIONS
from banditd.model.posterior import posterior
from banditd.tables import console, table
from banditd_schemas.experiment import Experiment

RATES = {"A": 0.10, "B": 0.12, "C": 0.11}
ROUNDS = 30_000
SEED = 13


@dataclass(frozen=True)
class Trial:
    arm: str
    converted: bool


def reference_run() -> list[Trial]:
    experiment = Experiment(arms=tuple(RATES))
    rng = np.random.default_rng(SEED)
    counts = np.zeros((1, len(RATES), COLUMNS))
    trials = []
    for _ in range(ROUNDS):
        slot = int(posterior(experiment, counts).belief.draw(rng).argmax())
        arm = experiment.arms[slot]
        trials.append(Trial(arm, rng.random() < RATES[arm]))
        counts[0, slot, IMPRESSIONS] += 1
        counts[0, slot, CONVERSIONS] += trials[-1].converted
    return trials


def show_lesson() -> None:
    trials = reference_run()
    pulls = {arm: sum(trial.arm == arm for trial in trials) for arm in RATES}
    wins = {arm: sum(trial.converted for trial in trials if trial.arm == arm) for arm in RATES}
    best = max(RATES.values())
    realised = best * ROUNDS - sum(wins.values())
    expected = sum(pulls[arm] * (best - rate) for arm, rate in RATES.items())
    even = sum(best - rate for rate in RATES.values()) * ROUNDS / len(RATES)
    rows = ((arm, f"{RATES[arm]:.2f}", f"{pulls[arm]:,}", f"{wins[arm]:,}") for arm in RATES)
    console().print(
        f"Thompson sampling over {ROUNDS:,} visitors, seed {SEED}\n",
        table(["arm", "true rate", "pulls", "conversions"], rows),
        f"\nrealised regret: {realised:.0f} (this one seed, luck in the rewards included)",
        f"expected regret of these pulls: {expected:.1f}",
        f"expected regret of an even split: {even:.0f}",
        sep="\n",
    )
