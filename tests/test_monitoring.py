import json
import math
import re
import subprocess
from pathlib import Path

import msgspec
import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from tests.support.prometheus import Prometheus, promtool
from tests.support.rig import Rig, eventually, traffic

ROOT = Path(__file__).parents[1]
RULES = ROOT / "deploy/prometheus"
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
METRIC = re.compile(r"banditd_(?!namespace)\w+")


def alerts():
    (group,) = yaml.safe_load((RULES / "alerts.yml").read_text())["groups"]
    return group["rules"]


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, key))
    else:
        yield path, value


def test_promtool_passes_the_configuration_and_the_rule_tests():
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]):
        subprocess.run([promtool(), *arguments], cwd=RULES, check=True)


def test_every_alert_has_a_firing_test_a_quiet_test_and_a_runbook_entry():
    tests = yaml.safe_load((RULES / "alerts.test.yml").read_text())["tests"]
    cases = {(c["alertname"], bool(c["exp_alerts"])) for t in tests for c in t["alert_rule_test"]}
    names = [rule["alert"] for rule in alerts() if "alert" in rule]
    assert cases == {(name, fires) for name in names for fires in (True, False)}
    assert re.findall(r"^## (\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE) == names


def test_grafana_s_sdk_knows_every_field_of_the_dashboard():
    register_default_plugins()
    kept = json.loads(JSONEncoder().encode(Dashboard.from_json(DASHBOARD)))
    assert set(leaves(DASHBOARD)) - set(leaves(kept)) == set()


def test_health_panels_turn_red_and_expected_loss_sets_its_own_scale():
    panels = {panel["title"]: panel for panel in DASHBOARD["panels"]}

    def colour(title, value):
        field = panels[title]["fieldConfig"]["defaults"]
        assert field["color"]["mode"] == "thresholds"
        return [s["color"] for s in field["thresholds"]["steps"] if (s["value"] or 0) <= value][-1]

    for title, good, bad in (
        ("Replicas up", 1, 0),
        ("Staleness", 2, 61),
        ("Halted partitions", 0, 1),
        ("Arms past a guardrail", 0, 1),
        ("Days until memory is full", 365, 0),
    ):
        assert (colour(title, good), colour(title, bad)) == ("green", "red")
    # Grafana gives a gauge of percentages a maximum of 1 if it has no pluginVersion.
    loss = panels["Expected loss, if chosen for good"]
    assert loss["pluginVersion"]
    assert "max" not in loss["fieldConfig"]["defaults"]


def test_every_query_answers_for_one_deployment_in_a_prometheus_that_has_two(
    own, rig, brokers, redis_url
):
    guarded = {"orders": {"goal": "conversion", "guardrail": 0.5}}
    rig.settings["experiments"]["checkout"]["metrics"] = guarded
    rig.start(2)
    rig.send_tallied(traffic(3000))  # enough for a lift
    neighbour = own(Rig(rig.folder, brokers, redis_url))
    neighbour.settings["experiments"] = {name: {"arms": ["X", "Y"]} for name in ("checkout", "ad")}
    neighbour.start()
    variables = {"$job": "banditd", "$experiment": "checkout", "$__rate_interval": "1m"}
    variables |= {"$namespace": "", "$banditd_namespace": rig.namespace}
    with Prometheus(rig.folder, rig.replicas + neighbour.replicas) as prometheus:

        def ask(expression):
            for name, value in variables.items():
                expression = expression.replace(name, value)
            return [float(series["value"][1]) for series in prometheus.query(expression)]

        def scraped_under_traffic():
            rig.send_tallied(traffic(50))
            rig.send([b"junk"])
            return ask("count(count_over_time(banditd_staleness_seconds[1m]) > 3)") == [3]

        eventually(scraped_under_traffic)
        checkout = rig.settled().experiments["checkout"]
        answers = {}

        def agrees():
            for panel in DASHBOARD["panels"]:
                for target in panel.get("targets", []):
                    answers[panel["title"], target["refId"]] = values = ask(target["expr"])
                    assert values, target["expr"]
                    assert all(map(math.isfinite, values)), target["expr"]
            saved = [answers["Saved against an even split", part][0] for part in "ABC"]
            expected = [checkout.regret.estimate, *msgspec.structs.astuple(checkout.saved)]
            assert [*answers["Regret", "A"], *saved] == pytest.approx(expected, rel=1e-6)
            return True

        eventually(agrees)
        lower = sorted(checkout.arms[arm].lift.lower for arm in "BC")
        assert sorted(answers["Lift over the control", "B"]) == pytest.approx(lower, abs=1e-3)
        assert answers["Arms past a guardrail", "A"] == [0]
        assert answers["Replicas up", "A"] == [2]
        assert math.isclose(sum(answers["Published weights", "A"]), 1, abs_tol=0.05)
        *deployment, experiment = DASHBOARD["templating"]["list"][1:]
        assert len(ask(experiment["query"].removeprefix("query_result"))) == 1
        for variable in deployment:
            assert ask(re.fullmatch(r"label_values\((.*), \w+\)", variable["query"])[1])
        for metric in {m for rule in alerts() for m in METRIC.findall(rule["expr"])}:
            assert ask(metric), metric
