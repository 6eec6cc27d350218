import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from banditd.model.best import prob_best
from banditd.model.distributions import Beta
from banditd.policy.policies import shares, to_points
from banditd.policy.ranges import most_ranges, rearrange
from banditd_schemas.allocation import bucket
from banditd_schemas.experiment import Experiment
from examples.edges.assign import assign

VECTORS = json.loads((Path(__file__).parents[2] / "schemas/hash-vectors.json").read_text())


def owners(ranges):
    return np.repeat([arm for arm, _, _ in ranges], [end - start for _, start, end in ranges])


@pytest.mark.parametrize("arm_count", [2, 3, 10, 100])
def test_over_an_experiment_at_most_twice_the_unavoidable_share_changes_arm(arm_count):
    rng, experiment = np.random.default_rng(0), Experiment(tuple(map(str, range(arm_count))))
    rates, (shown, converted) = rng.uniform(0.10, 0.12, arm_count), np.zeros((2, arm_count))
    ranges, before, moved, unavoidable = (), None, 0, 0
    for _ in range(300):
        points = to_points(
            shares(experiment, prob_best(Beta(1 + converted, 1 + shown - converted)))
        )
        new = rearrange(ranges, dict(zip(experiment.arms, points.tolist(), strict=True)))
        assert Counter(owners(new).tolist()) == dict(zip(experiment.arms, points, strict=True))
        assert [start for _, start, _ in new] == [0] + [end for _, _, end in new[:-1]]
        assert len(new) <= most_ranges(arm_count)
        if ranges:
            moved += (owners(new) != owners(ranges)).sum()
            unavoidable += np.abs(points - before).sum() / 2
        ranges, before = new, points
        visitors = rng.multinomial(30 * arm_count, points / 10_000)
        shown, converted = shown + visitors, converted + rng.binomial(visitors, rates)
    assert moved <= 2 * unavoidable


def test_ranges_cut_to_shreds_are_put_back_within_the_bound():
    shreds = tuple(("AB"[i % 2], i * 100, i * 100 + 100) for i in range(100))
    tidy = rearrange(shreds, {"A": 5000, "B": 5000})
    assert len(tidy) <= most_ranges(2)
    assert Counter(owners(tidy).tolist()) == {"A": 5000, "B": 5000}


def test_only_a_retired_arm_s_users_move():
    before = rearrange((), {"A": 3000, "B": 4000, "C": 3000})
    after = rearrange(before, {"A": 3000, "C": 3000, "D": 4000})
    assert after == (("A", 0, 3000), ("D", 3000, 7000), ("C", 7000, 10_000))


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: str(vector["bucket"]))
def test_the_product_and_the_example_client_give_the_test_vectors(vector):
    at = vector["bucket"]
    assert bucket(vector["experiment"], vector["unit_id"]) == at
    ranges = [["no", 0, at], ["yes", at, at + 1], ["no", at + 1, 10_000]]
    assert (
        assign({"experiment": vector["experiment"], "ranges": ranges}, vector["unit_id"]) == "yes"
    )
