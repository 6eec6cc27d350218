"""One experiment's trouble stays its own."""

import math

import numpy as np
import pytest

from banditd.clock import now_ms
from banditd.counting.counts import Counts
from banditd.store.connection import Store
from banditd.store.ledger import ledger_key, to_bytes
from tests.support.model import conversion, impression
from tests.support.rig import eventually, traffic


@pytest.fixture
def rig(rig):
    for name in ("wild", "calm"):
        rig.settings["experiments"][name] = {"arms": ["A", "B", "C"], "reward": "value"}
    return rig


def test_the_largest_and_smallest_values_give_finite_figures(rig):
    replica = rig.start()
    values = [1e12, -1e12, 5e-324, 1e12, 0, 1e308, "1e999", "NaN"]
    for i, value in enumerate(values * 20):
        rig.send(
            [impression(i, "AB"[i % 2], experiment="wild"), conversion(i, None, value, "wild")]
        )
    assert rig.settled().rejected_by_reason["bad_value"] == 60
    eventually(lambda: replica.status().experiments["wild"].arms["A"].conversions == 60)
    assert math.isfinite(rig.metric("regret_estimate") + rig.metric("arm_mean"))
    assert sum(rig.allocation("wild")["weights"].values()) == pytest.approx(1)


@pytest.mark.parametrize("reward", [math.nan, 1e308])
def test_broken_counts_hold_one_experiment_and_no_other(rig, reward):
    replica = rig.start()
    before, store = eventually(lambda: rig.allocation("wild")), Store(rig.config)
    wild, amounts = rig.catalog().find("wild"), np.array([[9, 5, reward, reward, 0]])
    broken = Counts.of(1, experiment=wild.number, time_ms=now_ms(), amounts=amounts)
    rig.redis.append(ledger_key(store, wild), to_bytes(broken) * 2)
    rig.send(traffic(300))
    rig.send([impression("u", experiment="calm")])
    (notice,) = eventually(lambda: replica.status().notices)
    assert notice.startswith("wild keeps its last weights")
    eventually(lambda: rig.metric("arm_impressions") == 301)
    assert rig.allocation("wild") == before
    eventually(lambda: rig.allocation()["weights"] != before["weights"])
