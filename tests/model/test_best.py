import numpy as np
import pytest

from banditd.model.best import prob_best
from banditd.model.distributions import Beta, Normal


def monte_carlo(belief):
    """A million draws: a standard error of 0.0005 at most."""
    rng, arms = np.random.default_rng(1), len(belief.mean)
    many = type(belief)(*(np.broadcast_to(each, (50_000, arms)) for each in vars(belief).values()))
    return sum(np.bincount(many.draw(rng).argmax(axis=1), minlength=arms) for _ in range(20)) / 1e6


def near_ties(arms, impressions, rate):
    rng = np.random.default_rng(arms)
    shown = np.broadcast_to(impressions, arms)
    return shown, rng.binomial(shown, rate)


CASES = {
    "nothing yet": ([0, 0, 0], [0, 0, 0]),
    "a handful": ([1, 3, 10], [1, 0, 4]),
    "the reference run": ([528, 24_755, 4717], [44, 2930, 502]),
    "where the approximation starts": ([150, 140, 2000], [14, 15, 210]),
    "a new arm among huge ones": ([0, 10**9, 10**9], [0, 10**8, 10**8 + 10_000]),
    "every width at once": near_ties(10, 10 ** np.arange(10), 0.3),
    "no conversion in a billion": ([10**9, 10**9, 10**8], [0, 2, 0]),
    "nearly all convert": ([10**9, 10**9, 10**8], [10**9, 10**9 - 2, 10**8]),
    "100 arms, few counts": near_ties(100, 20, 0.1),
    "100 arms, huge counts": near_ties(100, 10**9, 0.001),
}


@pytest.mark.parametrize("case", CASES)
def test_beta_weights_are_within_0_002_of_monte_carlo(case):
    shown, converted = (np.array(each, dtype=float) for each in CASES[case])
    belief = Beta(1 + converted, 1 + shown - converted)
    assert prob_best(belief) == pytest.approx(monte_carlo(belief), abs=0.002)


def test_so_are_those_of_a_weak_prior():
    belief = Beta(np.array([0.1, 0.5, 3.1]), np.array([10.1, 40.5, 200.1]))
    assert prob_best(belief) == pytest.approx(monte_carlo(belief), abs=0.002)


def test_so_are_those_of_real_rewards():
    belief = Normal(np.array([-3.0, -2.0, -2.0001, -2.5]), np.array([9, 1e-8, 4e-8, 0.1]))
    assert prob_best(belief) == pytest.approx(monte_carlo(belief), abs=0.002)
