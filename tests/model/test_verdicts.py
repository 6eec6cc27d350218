"""Lift, verdicts, guardrails and top-two."""

import numpy as np
import pytest

from banditd.experiments.entry import Entry
from banditd.model.counts import COLUMNS, History
from banditd.model.lift import contrast, largest_share
from banditd.policy.assessment import assess
from banditd.policy.policies import shares
from banditd_schemas.experiment import Experiment, Metric


def binary(*periods):
    """Each period is (trials, conversions) for each arm."""
    counts = np.zeros((len(periods), len(periods[0]), COLUMNS))
    counts[..., :4] = np.array(periods)[..., [0, 1, 1, 1]]
    return History(np.arange(len(periods)) * 1000, counts)


def assessed(own, *others, **keys):
    arms = tuple("ABC"[: own.counts.shape[1]])
    entry = Entry("e", Experiment(arms, **keys), arms, ())
    return assess([(entry, [own, *others])], 10**6)["e"]


def test_lift_is_taken_within_periods():
    found = assessed(binary([(27_000, 5400), (3000, 720)], [(3000, 150), (27_000, 1620)]))
    estimate, lower, upper = found.lifts[1]
    assert estimate == pytest.approx(0.2)
    assert 0.05 < lower < 0.2 < upper < 0.4
    assert (found.verdict.kind, found.verdict.arm) == ("winner", "B")


@pytest.mark.parametrize("sigma", [0, 1.5], ids=["binary", "long-tailed"])
def test_an_interval_seldom_ever_misses_though_one_looks_at_every_step(sigma):
    rng, runs, steps = np.random.default_rng(0), 200, 40
    counts, missed, naive = np.zeros((runs, steps, 2, COLUMNS)), 0, 0
    for step in range(steps):
        trials = (360, 40) if step % 8 < 4 else (100, 300)
        for arm, size in enumerate(trials):
            bought = rng.random((runs, size)) < 0.2 * 0.97**step * (1, 1.1)[arm]
            values = bought * rng.lognormal(0, sigma, (runs, size))
            sums = bought.sum(axis=1), values.sum(axis=1), (values**2).sum(axis=1)
            counts[:, step, arm, :4] = np.column_stack([np.full(runs, size), *sums])
        against = contrast(counts, 0)
        lower, upper = (each[:, 1] for each in against.interval(0.05))
        missed |= (lower > 1.1) | (upper < 1.1)
        variance = sum(term * 1.1**power for power, term in enumerate(against.variance))
        naive |= ((against.own - 1.1 * against.reference) ** 2 > 1.96**2 * variance)[:, 1]
    assert missed.mean() <= 0.05 < naive.mean()
    assert np.median(upper - lower) < (1.5 if sigma else 0.5)


def test_a_verdict_waits_and_says_how_much_more_it_needs():
    verdict = assessed(binary([(5000, 500), (5000, 550)]), policy="fixed").verdict
    assert (verdict.kind, verdict.leader, verdict.starved) == ("undecided", "B", False)
    total = (10_000 + verdict.impressions_needed) * 0.6  # for each arm, with some to spare
    later = binary([(total, total * 0.10), (total, total * 0.11)])
    assert assessed(later, policy="fixed").verdict.kind == "winner"


def test_arms_within_the_margin_make_no_difference():
    alike = binary([(100_000, 10_000), (100_000, 10_020)])
    assert assessed(alike).verdict.kind == "undecided"
    assert assessed(alike, margin=0.1).verdict.kind == "no_difference"


def test_the_lower_arm_wins_where_lower_is_better():
    assert assessed(binary([(5000, 700), (5000, 500)]), better="lower").verdict.arm == "B"


def test_top_two_feeds_the_rival_that_thompson_starves():
    history = binary([(50_000, 6000), (1000, 92), (2000, 100)])
    thompson, top_two = assessed(history), assessed(history, policy="top-two")
    assert thompson.verdict.starved
    assert thompson.preferred[1] < 0.01
    assert top_two.preferred == pytest.approx([0.5, 0.5, 0], abs=0.01)


def test_a_breached_arm_drops_to_the_floor_and_cannot_win():
    keys = {
        "metrics": {"quits": Metric("quit", better="lower", guardrail=0.1)},
        "min_weights": {"C": 0.2},
    }
    own = binary([(10_000, 1000), (10_000, 1300), (10_000, 1800)])
    found = assessed(own, binary([(10_000, 200), (10_000, 225), (10_000, 400)]), **keys)
    assert found.guardrails.breached.tolist() == [[False, False, True]]
    assert found.guardrails.suspected.tolist() == [[False, True, True]]
    assert found.verdict.arm == "B"
    split = shares(Experiment(("A", "B", "C"), **keys), found.preferred, found.breached)
    assert split[2] == pytest.approx(0.01 / 3)


def test_one_huge_order_is_seen_among_ordinary_ones():
    values = np.random.default_rng(0).lognormal(3, 0.8, (10, 2, 30))
    values[4, 1, 0] = 2000
    counts = np.zeros((10, 2, COLUMNS))
    counts[..., 1:4] = np.stack([(values**power).sum(axis=-1) for power in range(3)], axis=-1)
    ordinary, skewed = largest_share(counts)
    assert ordinary < 0.05
    assert skewed == pytest.approx(2000 / values[:, 1].sum(), rel=0.1)


def test_a_baseline_that_moves_with_the_split_is_not_taken_for_an_effect():
    rng, trials = np.random.default_rng(0), np.array([[990, 10], [10, 990]] * 200)
    rates = np.array([[0.2], [0.05]] * 200) * [1, 1.2]
    found = assessed(binary(*np.stack([trials, rng.binomial(trials, rates)], axis=-1)))
    assert found.mean[1] / found.mean[0] == pytest.approx(1.2, abs=0.15)
    assert found.prob_best[1] > 0.95


@pytest.mark.filterwarnings("error")
def test_a_correction_in_a_period_of_its_own_changes_nothing_much():
    found = assessed(binary([(5000, 500), (5000, 700)], [(1, 1), (-3, 0)], [(500, 20), (500, 28)]))
    assert found.prob_best[1] > 0.99


def test_a_slow_arm_is_not_judged_before_its_conversions_are_due():
    """Both convert 10% in the end. B takes 100 s on average, and A takes 25 s."""
    ages_ms, means_ms = np.arange(20, 0, -1)[:, None] * 1000.0, np.array([25e3, 100e3])
    arrived = -np.expm1(-ages_ms / means_ms)
    history = binary(*[[(1000, 0)] * 2] * 20)
    history.counts[..., 1:4] = 100 * arrived[..., None]
    history.counts[..., 4] = 100 * (means_ms * arrived - ages_ms * (1 - arrived))
    entry = Entry("e", Experiment(("A", "B")), ("A", "B"), ())
    found = assess([(entry, [history])], 20_500)["e"]
    assert (found.verdict.kind, found.maturing) == ("undecided", True)
    assert not np.isfinite(found.lifts[1]).all()
