"""Arms are compared within periods."""

from datetime import UTC, datetime
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from banditd.experiments.catalog import Catalog, applying
from banditd.experiments.entry import Entry
from banditd.model.best import prob_best
from banditd.model.counts import History
from banditd.model.maturity import matured
from banditd.model.posterior import posterior
from banditd.policy.assessment import assess
from banditd.policy.decide import Observations, decide
from banditd.policy.horizon import remaining_impressions
from banditd_schemas.experiment import Experiment
from banditd_sim.truth.scenario import load_scenario
from banditd_sim.truth.world import World
from banditd_sim.virtual.play import play
from banditd_sim.virtual.strategy import Banditd
from benchmarks.baselines import Textbook

BINARY, VALUE = Experiment(("A", "B")), Experiment(("A", "B"), reward="value")
SHIFTING = np.array([[9000, 1000], [5000, 5000], [1000, 9000]])


def counts_of(shown, rates, values=1.0, spread=0.0):
    converted = np.round(shown * np.asarray(rates))
    return np.stack(
        [shown, converted, converted * values, converted * (values**2 + spread**2), 0 * shown], -1
    )


def regret(name, runs=150, strategy=None, **keys):
    scenario = load_scenario(name)
    strategy = strategy or partial(Banditd, scenario.experiment(keys, name))
    return play(World.of(scenario, runs), strategy, seed=0)


def test_with_no_drift_it_is_the_plain_beta_posterior():
    rng = np.random.default_rng(0)
    shown = rng.integers(0, 2000, (200, 30, 2))
    counts = counts_of(shown, rng.binomial(shown, [0.10, 0.102]) / np.maximum(shown, 1))
    pooled = posterior(BINARY, counts.sum(axis=1, keepdims=True)).belief
    error = np.abs(prob_best(posterior(BINARY, counts).belief) - prob_best(pooled)).max(axis=1)
    assert (error < 1e-9).mean() > 0.9
    assert error.mean() < 0.005


def test_a_falling_baseline_does_not_reverse_the_ranking():
    counts = counts_of(SHIFTING, np.outer([2, 1, 0.5], [0.10, 0.12]))
    assert prob_best(posterior(BINARY, counts.sum(axis=0, keepdims=True)).belief)[1] < 0.001
    belief = posterior(BINARY, counts).belief
    assert belief.mean[1] / belief.mean[0] == pytest.approx(1.2, abs=0.01)


@pytest.mark.parametrize("offset", [0, -100])
def test_nor_do_falling_order_values_be_they_gains_or_losses(offset):
    counts = counts_of(SHIFTING, 1.0, np.outer([2, 1, 0.5], [30, 33]) + offset, spread=20)
    assert prob_best(posterior(VALUE, counts.sum(axis=0, keepdims=True)).belief)[1] < 0.001
    assert prob_best(posterior(VALUE, counts).belief)[1] > 0.99


def test_impressions_far_ahead_of_their_conversions_move_nothing():
    read = counts_of(np.full((10, 2), 3000), [0.10, 0.105])
    ahead = np.concatenate([read, counts_of(np.tile([1000, 99_000], (5, 1)), 0)])
    before, after = (prob_best(posterior(BINARY, counts).belief) for counts in (read, ahead))
    assert after == pytest.approx(before, abs=0.01)


def test_arms_that_never_ran_together_under_drift_are_not_ranked_surely():
    shown = np.array([[10**5, 0]] * 4 + [[0, 10**5]] * 4)
    rates = np.array([0.2, 0.1, 0.15, 0.08, 0.12, 0.07, 0.16, 0.09])[:, None]
    assert prob_best(posterior(BINARY, counts_of(shown, rates)).belief).max() < 0.8


cells = st.tuples(
    st.sampled_from([0, 1, 7, 10**4, 10**9]),
    st.sampled_from([0, 1e-4, 0.3, 1]),
    st.sampled_from([0, 1e-9, -3, 50, 1e12]),
)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=8), st.sampled_from([BINARY, VALUE]))
def test_any_counts_give_finite_figures(periods, experiment):
    counts = counts_of(*np.moveaxis(np.array(periods, dtype=float), -1, 0))
    (entry,) = applying(Catalog(), {"e": experiment})
    found = assess([(entry, [History(np.arange(len(counts)), counts)])], 10)["e"]
    assert found.prob_best.sum() == pytest.approx(1)
    assert np.isfinite([*found.mean, *found.expected_loss, found.regret.upper]).all()


def test_under_delay_and_drift_regret_is_about_half_of_the_textbook_s():
    assert regret("both").regret.mean() < 0.58 * regret("both", strategy=Textbook).regret.mean()


def test_a_best_arm_that_converts_slowest_is_found_in_the_end():
    assert regret("slow-best").shares_over_time[-1][1] > 0.75


def test_a_slow_arm_is_not_taken_for_a_poor_one():
    hour_ms, means_ms = 3_600_000, np.array([1, 10]) * 3_600_000
    ages_ms = (np.arange(24, 0, -1)[:, None] - 0.5) * hour_ms
    arrived = -np.expm1(-ages_ms / means_ms)
    counts = counts_of(np.full((24, 2), 10_000), arrived * [0.10, 0.12])
    counts[..., 4] = counts[..., 1] * (means_ms - ages_ms * (1 - arrived) / arrived)
    history, _ = matured(History(np.arange(24) * hour_ms, counts), 100 * hour_ms, 24 * hour_ms)
    unaware, aware = (posterior(BINARY, each).belief.mean for each in (counts, history.counts))
    assert unaware[1] < unaware[0]
    assert aware[1] / aware[0] == pytest.approx(1.2, abs=0.08)


def test_half_life_follows_arms_that_swap():
    assert regret("swap", half_life="1d").regret.mean() < 0.8 * regret("swap").regret.mean()


@pytest.mark.parametrize("name", ["three-arm", "fading"])
def test_a_known_end_is_worth_knowing(name):
    assert regret(name, policy="horizon").regret.mean() < regret(name).regret.mean()


def test_under_drift_horizon_explores_beside_the_leader_and_less_as_the_end_nears():
    shown = np.full((10, 2), 500)
    fading = counts_of(shown, np.linspace(2, 0.5, 10)[:, None] * [0.100, 0.106])
    experiment, both = Experiment(("A", "B"), policy="horizon", horizon=10**6), np.ones(2, bool)
    observed = Observations(fading, fading, fading)
    early, late, last = (
        decide(experiment, observed, both, np.array(remaining)).preferred[0]
        for remaining in (100_000.0, 10_000.0, 0.0)
    )
    assert 0.5 > early > late > 0.01 > last


def test_an_end_time_becomes_impressions_at_the_recent_pace():
    ends = datetime.fromtimestamp(300, UTC)
    history = History(np.arange(100) * 1000, counts_of(np.full((100, 2), 5), 0))
    entry = Entry("e", Experiment(("A", "B"), policy="horizon", ends=ends), ("A", "B"), ())
    assert remaining_impressions(entry, history, 100_000) == pytest.approx(2000)
    assert remaining_impressions(entry, history, 400_000) == 0
