"""Further metrics on the same trials, and rewards of which less is better."""

import csv
import io

import pytest
from prometheus_client.parser import text_string_to_metric_families

from banditd.clock import now_ms
from tests.support.model import conversion, event, impression
from tests.support.oracle import observed
from tests.support.rig import eventually


def test_metrics_and_switches_are_in_the_status_the_export_and_prometheus(rig):
    metrics = {
        "quits": {"goal": "quit", "better": "lower"},
        "tips": {"goal": "tip", "reward": "value"},
    }
    rig.settings["experiments"] = {
        "checkout": {"arms": ["A", "B"], "metrics": metrics},
        "plain": {"arms": ["A", "B"]},
    }
    replica, at = rig.start(), now_ms()
    rig.send([impression("u", "A", at), impression("u", "B", at + 1), conversion("u", at + 2)])
    rig.send([impression("v", "B", at), impression("v", "A", at, "plain"), event("quit", "v", at)])
    rig.send([event("tip", "u", at, value=value) for value in (1.5, 2)])
    counted = observed(rig.settled())
    assert counted.switched == {"checkout": 1}
    assert counted.metrics == {
        ("checkout", "quits", "B"): (1, 1),
        ("checkout", "tips", "A"): (1, 3.5),
    }
    printed = rig.command("status").stdout
    assert "metric quits (lower is better)" in printed
    assert "more than one arm: 1" in printed

    heading, *lines = csv.reader(io.StringIO(rig.command("export").stdout))
    assert ",".join(heading[6:]) == (
        "switched,quits.conversions,quits.reward,tips.conversions,tips.reward"
    )
    assert [",".join([name, *rest]) for name, _, *rest in lines] == [
        "checkout,A,1,1,1.0,1,0,0.0,1,3.5",
        "checkout,B,1,0,0.0,0,1,1.0,0,0.0",
        "plain,A,1,0,0.0,0,,,,",
    ]

    eventually(lambda: observed(replica.status()) == counted)
    families = text_string_to_metric_families(replica.get("/metrics").decode())
    scraped = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert scraped["banditd_switched_trials", "checkout"] == 1
    assert scraped["banditd_metric_conversions", "B", "checkout", "quits"] == 1
    assert scraped["banditd_metric_reward", "A", "checkout", "tips"] == 3.5


def test_where_lower_is_better_every_learning_policy_favours_the_lower_arm(rig):
    policies = {"thompson": {}, "horizon": {"horizon": 100_000}, "etc": {"explore": 300}}
    experiments = rig.settings["experiments"] = {
        f"{policy}-{reward}-{better}": keys
        | {"arms": ["A", "B"], "policy": policy, "reward": reward, "better": better, "window": "1s"}
        for policy, keys in policies.items()
        for reward in ("binary", "value", "count")
        for better in ("lower", "higher")
    }
    at = now_ms() - 60_000
    for name in experiments:
        rig.send([impression(i, "AB"[i % 2], at + i, name) for i in range(800)])
        buyers = [*range(0, 800, 4), *range(1, 800, 20)]  # half of A's, and a tenth of B's
        rig.send([conversion(i, at + i, 5 + i % 3, name) for i in buyers])
    rig.start()
    for name, keys in experiments.items():
        best = "B" if keys["better"] == "lower" else "A"
        eventually(lambda name=name, best=best: rig.allocation(name)["weights"][best] > 0.9)
    arms = rig.status().experiments["thompson-binary-lower"].arms
    assert (arms["A"].mean, arms["B"].mean) == pytest.approx((0.5, 0.1), abs=0.02)
    assert arms["A"].expected_loss == pytest.approx(0.4, abs=0.03)
