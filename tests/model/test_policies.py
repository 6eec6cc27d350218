from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from banditd.model.best import prob_best
from banditd.model.posterior import posterior
from banditd.policy.commit import explore_length
from banditd.policy.policies import shares, to_points
from banditd_schemas.experiment import Experiment
from banditd_sim.truth.scenario import Arm, Scenario
from banditd_sim.truth.world import World
from banditd_sim.virtual.compare import Summary
from banditd_sim.virtual.play import play
from banditd_sim.virtual.strategy import Banditd

ABC = ("A", "B", "C")


def points(chances, **keys):
    return to_points(shares(Experiment(ABC, **keys), np.array(chances))).tolist()


def test_one_percent_is_spread_evenly_by_default():
    assert points([0, 1, 0]) == [34, 9933, 33]


def test_a_control_is_held_at_its_minimum():
    assert points([0, 1, 0], min_weights={"A": 0.1}) == [1000, 8967, 33]
    assert points([0.5, 0.5, 0], min_weights={"A": 0.1}) == points([0.5, 0.5, 0])


def test_a_fixed_split_ignores_the_evidence():
    assert points([0, 1, 0], policy="fixed") == [3334, 3333, 3333]
    assert points([0, 1, 0], policy="fixed", weights={"A": 3, "B": 1, "C": 0}) == [7500, 2500, 0]


@given(st.lists(st.floats(0, 1), min_size=2, max_size=500).filter(lambda p: sum(p) > 0.01))
def test_weights_sum_to_one_and_lock_no_arm_out(raw):
    experiment = Experiment(tuple(map(str, range(len(raw)))))
    result = to_points(shares(experiment, np.array(raw) / sum(raw)))
    assert result.sum() == 10_000
    assert result.min() >= 1


def test_the_prior_is_configurable():
    belief = posterior(
        Experiment(("A", "B"), prior=(2, 98)), np.array([[[10, 1, 1, 1, 0], [0] * 5]], float)
    ).belief
    assert belief.mean == pytest.approx([3 / 110, 0.02])


def test_an_arm_with_no_sale_yet_does_not_look_certain():
    counts = np.array([[[200, 0, 0, 0, 0], [200, 2, 160, 80**2 * 2, 0]]], dtype=float)
    assert prob_best(posterior(Experiment(("A", "B"), reward="value"), counts).belief)[0] > 0.1


def test_with_negative_rewards_the_smaller_loss_wins():
    counts = np.array([[[500, 500, -1000, 2500, 0], [500, 500, -500, 1000, 0]]], dtype=float)
    assert prob_best(posterior(Experiment(("A", "B"), reward="value"), counts).belief)[1] > 0.999


@pytest.mark.parametrize(("gap", "length", "regret"), [(0.2, 231, 47.9), (0.5, 67, 34.3)])
def test_explore_then_commit_matches_its_exact_regret(gap, length, regret):
    arms = {"one": Arm(value=0, spread=1), "two": Arm(value=gap, spread=1)}
    scenario = Scenario(arms, visitors=1000, refresh=2)
    experiment = scenario.experiment({"policy": "etc", "horizon": 1000, "gap": gap}, "test")
    assert explore_length(experiment) == length
    summary = Summary.of(
        play(World.of(scenario, 3000), partial(Banditd, experiment), seed=0).regret
    )
    assert summary.mean == pytest.approx(regret, abs=3 * summary.standard_error)
    assert summary.standard_error < 0.5


def test_exploration_scales_with_the_noise():
    def length(**keys):
        return explore_length(Experiment(("A", "B"), policy="etc", horizon=1000, **keys))

    assert length(gap=0.1) == length(gap=2, noise=10, reward="value") == 231
    assert length(gap=0.001) == 1
