"""Changing experiments while they run."""

import csv
import io
import json

import pytest

from banditd.errors import UserError
from banditd.experiments.catalog import Catalog, applying
from banditd_schemas.experiment import Experiment
from tests.support.model import conversion, identify, impression, refund
from tests.support.rig import eventually, traffic


def favouring(arm, prefix):
    units = [f"{prefix}{i}" for i in range(300)]
    # Beside another arm, or its conversions could be those of a good moment.
    pairs = [(impression(unit, arm), impression(f"{unit}-beside", "A")) for unit in units]
    return [each for pair in pairs for each in pair] + [conversion(unit) for unit in units]


def test_apply_changes_every_replica_and_an_old_file_does_not_undo_it(rig):
    rig.start(2)
    rig.send_tallied([*traffic(1000), impression("slow", "C")])
    rig.settled()
    old = rig.settings["experiments"]
    rig.settings["experiments"] = {
        "checkout": {"arms": ["D", "B", "A"], "floor": 0.03},
        "ads": {"arms": ["A", "B", "C"], "policy": "fixed"},
    }
    dry = rig.command("apply", "--dry-run").stdout
    assert all(line in dry for line in ("+ arm D", "- arm C", "floor: 0.01 -> 0.03", "+ ads"))
    assert list(rig.status().experiments) == ["checkout"]

    assert rig.command("apply").stdout.endswith("published\n")
    weights = rig.allocation()["weights"]
    assert "C" not in weights
    assert weights["D"] > 0.3
    rig.send_tallied([conversion("slow"), impression("new", "D"), *traffic(500, ["ads"])])
    rig.settings["experiments"]["checkout"]["arms"].append("C")  # its trials still count
    rig.assert_exact()
    for replica in rig.replicas:
        eventually(
            lambda r=replica: json.loads(r.get("/v1/allocations")).keys() == {"checkout", "ads"}
        )

    rig.settings["experiments"] = old
    restarted = rig.start()
    assert restarted.status().experiments["checkout"].arms["C"].retired
    assert "was changed after this file was applied" in restarted.log.read_text()


@pytest.mark.parametrize("change", [{"reward": "value"}, {"window": "1h"}, {"goal": "Paid"}])
def test_a_change_that_would_spoil_stored_counts_is_refused(change):
    catalog = Catalog().updated(applying(Catalog(), {"e": Experiment(("A", "B"))}), 1)
    assert applying(catalog, {"e": Experiment(("A", "B"), window="1d", policy="fixed")})
    with pytest.raises(UserError, match=f"experiments.e.{next(iter(change))}: cannot change"):
        applying(catalog, {"e": Experiment(("A", "B"), **change)})


def test_pause_conclude_and_delete_each_outlast_a_restart(rig):
    def restart():
        rig.replicas[-1].stop()
        rig.start()
        return rig.settled()

    rig.start()
    rig.command("pause", "checkout")
    paused = rig.allocation()
    rig.send(traffic(300) + favouring("B", "x"))
    assert restart().experiments["checkout"].arms["B"].prob_best > 0.99
    assert rig.allocation() == paused
    assert paused["state"] == "paused"
    rig.command("resume", "checkout")
    eventually(lambda: rig.allocation()["weights"]["B"] > 0.9)

    assert "has no arm 'Z'" in rig.command("conclude", "checkout", "Z").stderr
    rig.command("conclude", "checkout", "c")
    assert restart().experiments["checkout"].winner == "C"
    assert rig.allocation()["weights"] == {"A": 0, "B": 0, "C": 1}

    assert rig.command("delete", "checkout", input="y\n").returncode == 1
    assert rig.command("delete", "checkout", input="checkout\n").returncode == 0
    assert restart().experiments == {}
    assert rig.redis.keys(f"{rig.namespace}*checkout") == []
    eventually(lambda: rig.read_topic(rig.config.allocations_topic)[-1].value() is None)

    rig.command("apply")
    rig.send([impression("x0", "A")])
    arms = rig.settled().experiments["checkout"].arms
    assert [arm.impressions for arm in arms.values()] == [1, 0, 0]


def test_an_export_adds_up_and_holds_no_formula(rig):
    rig.settings["experiments"] = {"checkout": {"arms": ["=1+1", 'a,"b"'], "reward": "value"}}
    rig.start()
    shown = [
        impression(f"u{i}", "=1+1" if i else 'a,"b"', 1_700_000_000 + i * 600) for i in range(50)
    ]
    rig.send([*shown, conversion("u0", 1_700_000_001, -2.5)])
    rig.settled()
    rows = list(csv.DictReader(io.StringIO(rig.command("export").stdout)))
    (sale,) = (list(row.values()) for row in rows if row["conversions"] != "0")
    assert sale == ["checkout", "2023-11-14T22:13:20.000Z", 'a,"b"', "1", "1", "-2.5", "0"]
    assert sum(int(row["impressions"]) for row in rows if row["arm"] == "'=1+1") == 49
    assert len({row["period_start"] for row in rows}) > 10


def test_check_shows_how_records_are_read_and_writes_nothing(rig):
    rig.send(
        [impression("u\x1b[31m", "b"), conversion(7), impression("u", "Z"), {"type": "page"}, None]
    )
    text = rig.command("check").stdout
    assert "on arm B of checkout" in text
    assert "unknown_arm: 'Z' is not an arm" in text
    assert "'page' is not an impression" in text
    assert "2 ignored" in text
    assert "\x1b" not in text
    assert rig.redis.keys(f"{rig.namespace}*") == []
    assert [t for t in rig.admin.list_topics(timeout=10).topics if rig.namespace in t] == [
        rig.topic
    ]


def test_check_shows_links_and_refunds(rig):
    rig.settings["experiments"]["checkout"]["reward"] = "value"
    rig.send([identify("u", "device"), refund("u", value=-5)])
    text = " ".join(rig.command("check").stdout.split())
    assert "link person 'device' is 'u'" in text
    assert "refund person 'u' at" in text
    assert "value -5, for checkout" in text
