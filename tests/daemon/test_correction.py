"""The within-period correction, through real Kafka and Redis."""

import json
import time

from banditd.clock import now_ms
from banditd_sim.demo.topics import create_topics
from tests.support.model import conversion, impression
from tests.support.rig import eventually, run_command

STEEP = """
visitors = 60_000
delay = 0.1
baseline = [3, 0.2]
[arms]
A = { rate = 0.10 }
B = { rate = 0.15 }
C = { rate = 0.08 }
"""


def test_a_closed_loop_keeps_the_best_arm_though_its_raw_rate_looks_worst(rig):
    (rig.folder / "steep.toml").write_text(STEEP)
    rig.start()
    options = ["--config", rig.file, "--rate", 4000, "--json"]
    done = run_command("banditd_sim", "produce", rig.folder / "steep.toml", *options)
    arms = json.loads(done.stdout)["daemon"]["arms"]
    raw = {name: arm["conversions"] / arm["impressions"] for name, arm in arms.items()}
    assert raw["B"] < raw["A"]
    assert arms["B"]["prob_best"] > 0.99
    assert arms["B"]["impressions"] > 48_000


def test_while_conversions_are_unread_weights_hold_and_nothing_commits(rig):
    """Nobody can read past an open transaction, so its partition is as far behind as we like."""
    slow = f"{rig.namespace}-conversions"
    create_topics(rig.settings["kafka"]["brokers"], {slow: 1})
    rig.settings["kafka"]["topics"].append(slow)
    etc = {"arms": ["A", "B"], "policy": "etc", "explore": 100, "window": "1s"}
    rig.settings["experiments"] = {"checkout": {"arms": ["A", "B"]}, "ads": etc}
    blocker = rig.new_producer(**{"transactional.id": rig.namespace})
    blocker.init_transactions(30)
    blocker.begin_transaction()
    blocker.produce(slow, b"never committed")
    blocker.flush(30)

    at = now_ms()
    for name in rig.settings["experiments"]:
        rig.send([impression(f"u{i}", "AB"[i % 2], at, name) for i in range(2000)])
        rig.send([conversion(f"u{i}", at, experiment=name) for i in range(0, 60, 2)])
        rig.send([conversion(f"u{i}", at, experiment=name) for i in range(1, 600, 2)], slow)
    rig.start()
    eventually(lambda: rig.status().events.impression == 4000)
    time.sleep(5)
    for name in rig.settings["experiments"]:
        assert rig.allocation(name)["weights"] == {"A": 0.5, "B": 0.5}

    blocker.abort_transaction(30)
    for name in rig.settings["experiments"]:
        eventually(lambda name=name: rig.allocation(name)["weights"]["B"] > 0.99)
