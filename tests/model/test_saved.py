"""Regret, and what was saved against an even split, are reported without flattery."""

from dataclasses import astuple
from functools import partial

import numpy as np
import pytest
from msgspec.structs import replace

from banditd.model.posterior import posterior
from banditd.model.regret import estimate_regret
from banditd_schemas.experiment import Experiment
from banditd_sim.truth.scenario import load_scenario
from banditd_sim.truth.world import World
from banditd_sim.virtual.play import even_split_regret, play
from banditd_sim.virtual.strategy import Banditd

STARVED = np.array([[25_000, 4000, 1000]])


def counts_of(shown, rates, values=1.0, spread=0.0):
    converted = np.round(shown * np.asarray(rates))
    return np.stack(
        [shown, converted, converted * values, converted * (values**2 + spread**2), 0 * shown], -1
    )


def estimated(counts, **keys):
    return estimate_regret(posterior(Experiment(("A", "B", "C"), **keys), counts), counts[..., 0])


def played(name):
    """The estimate, true regret and true savings of 250 runs, refreshed seldom to be quick."""
    scenario = replace(load_scenario(name), refresh=600)
    world = World.of(scenario, 250)
    outcome = play(world, partial(Banditd, scenario.experiment({}, name)), seed=0)
    (history,) = outcome.histories
    return estimated(history.counts), outcome.regret, even_split_regret(world) - outcome.regret


def assert_covered(found, regret, saved):
    assert ((found.lower <= regret) & (regret <= found.upper)).mean() >= 0.85
    assert ((found.saved_lower <= saved) & (saved <= found.saved_upper)).mean() >= 0.85


def test_identical_arms_seem_to_save_and_to_lose_little():
    found, regret, saved = played("identical")
    assert found.saved.mean() <= 35
    assert found.estimate.mean() <= 35
    assert_covered(found, regret, saved)


@pytest.mark.parametrize("name", ["three-arm", "both"])
def test_saved_and_regret_are_near_the_truth(name):
    found, regret, saved = played(name)
    assert found.saved.mean() == pytest.approx(saved.mean(), rel=0.15)
    assert found.estimate.mean() == pytest.approx(regret.mean(), rel=0.25)
    assert_covered(found, regret, saved)


def test_gaps_that_are_plain_are_taken_at_face_value():
    found = estimated(counts_of(STARVED * 1000, [0.12, 0.11, 0.10]))
    assert found.estimate == pytest.approx(60_000, rel=0.01)
    assert found.saved == pytest.approx(240_000, rel=0.01)
    assert found.even_split == found.estimate + found.saved


def test_where_lower_is_better_the_same_split_is_a_loss_of_the_same_size():
    counts = counts_of(STARVED, [0.12, 0.11, 0.09])
    higher, lower = estimated(counts), estimated(counts, better="lower")
    assert higher.saved > 200
    assert (lower.saved, lower.saved_upper) == pytest.approx((-higher.saved, -higher.saved_lower))
    assert lower.estimate > 3 * higher.estimate


def test_figures_are_in_the_reward_s_own_unit():
    values = np.array([50, 45, 40])
    euros, cents = (
        estimated(counts_of(STARVED, 0.1, values * unit, 30 * unit), reward="value")
        for unit in (1, 100)
    )
    assert euros.saved > 5000
    assert np.array(astuple(cents)) == pytest.approx(np.array(astuple(euros)) * 100)


def test_gains_and_losses_that_average_nothing_still_differ():
    found = estimated(counts_of(STARVED, 1.0, np.array([0, -3, -6]), 10), reward="value")
    assert found.saved == pytest.approx(72_000, rel=0.05)


def test_an_experiment_s_figures_do_not_depend_on_those_beside_it():
    counts = [counts_of(STARVED, rates) for rates in ([0.12, 0.11, 0.09], 0.5, 0)]
    together = np.array(astuple(estimated(np.stack(counts))))
    apart = np.array([astuple(estimated(each)) for each in counts])
    assert together == pytest.approx(apart.T)


def test_a_new_arm_adds_nothing_for_the_time_before_it():
    found = estimated(counts_of(np.array([[10**6, 10**6, 0], [100, 100, 100]]), [0.1, 0.1, 0.5]))
    assert found.estimate < 600
    assert abs(found.saved) < 10


def test_late_conversions_leave_the_baselines_free_of_the_trend():
    times = np.linspace(0, 1, 60)[:, None]
    shown = np.where(times < 0.3, [200, 200, 200], [580, 10, 10])
    baselines = 4**-times * -np.expm1((times - 1.1) / 0.15)
    counts = counts_of(shown * 1000, baselines * 0.1) / 3000
    counts[..., 4] = counts[..., 1]
    means = posterior(Experiment(("A", "B", "C")), counts).reward.mean
    assert means[1] == pytest.approx(means[0], rel=0.02)
