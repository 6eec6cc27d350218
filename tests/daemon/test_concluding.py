"""An experiment that ends by itself."""

import random
import time

from banditd.publish.analysis import Analysis
from tests.support.direct import T0, Direct
from tests.support.model import conversion, event, impression
from tests.support.rig import eventually

BUYS = {"A": 0.10, "B": 0.20, "C": 0.30}
QUITS = {"A": 0.05, "B": 0.03, "C": 0.30}


def test_a_closed_loop_concludes_on_the_right_arm_while_a_guardrail_holds_back_a_harmful_one(rig):
    rig.settings["experiments"]["checkout"] |= {
        "policy": "top-two",
        "auto_conclude": True,
        "metrics": {"quits": {"goal": "quit", "better": "lower", "guardrail": 0.1}},
    }
    rig.start()
    rng, harmful_shares = random.Random(0), []
    for step in range(400):
        allocation = eventually(rig.allocation)
        if allocation["state"] == "concluded":
            break
        weights, events = allocation["weights"], []
        harmful_shares.append(weights["C"])
        for i, arm in enumerate(rng.choices(list(weights), list(weights.values()), k=60)):
            unit = f"{step}-{i}"
            events.append(impression(unit, arm))
            events += [conversion(unit)] * (rng.random() < BUYS[arm])
            events += [event("quit", unit)] * (rng.random() < QUITS[arm])
        rig.send(events, partition=step % 3)
        time.sleep(0.1)
    assert allocation["weights"] == {"A": 0, "B": 1, "C": 0}
    assert sum(harmful_shares) / len(harmful_shares) < 0.5
    status = rig.settled().experiments["checkout"]
    assert [arm.breached for arm in status.metrics["quits"].arms.values()] == [False, False, True]
    assert status.arms["B"].lift.lower < 1 < status.arms["B"].lift.upper

    rig.command("resume", "checkout")
    rig.settled()
    time.sleep(1)
    assert rig.allocation()["state"] == "running"
    assert rig.allocation()["weights"]["C"] < 0.004


def test_each_experiment_says_how_many_of_its_conversions_find_no_impression(redis_url):
    experiments = {"checkout": {"arms": ["A", "B"]}, "search": {"arms": ["A", "B"], "goal": "hit"}}
    direct = Direct(redis_url, experiments)
    direct.feed([make for i in range(4) for make in (conversion(i, T0), event("hit", i, T0))])
    direct.feed([impression(0, at=T0), *(impression(i, "A", T0, "search") for i in range(3))])
    found = {name: each.unmatched_share for name, each in direct.status().experiments.items()}
    assert found == {"checkout": 0.75, "search": 0.25}


def test_a_verdict_comes_when_the_last_events_have_matured_though_no_more_arrive(redis_url):
    direct, minute = Direct(redis_url, {"checkout": {"arms": ["A", "B"]}}), 60_000
    direct.feed([impression(i, "AB"[i % 2], T0) for i in range(2000)])
    direct.feed([conversion(i, T0 + minute) for i in range(2000) if i % 10 in (0, 1, 3, 5)])
    analysis, verdicts = Analysis(direct.store, compacting=False), []
    for now_ms in (T0 + minute, T0 + 60 * minute):
        analysis.update(direct.catalog.shown, now_ms)
        verdicts.append(analysis.by_experiment["checkout"].assessment.verdict.kind)
    assert verdicts == ["undecided", "winner"]
