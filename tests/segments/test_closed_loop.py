"""Stock SDKs and the simulator, against a running daemon."""

import json
import random
import time

from growthbook import GrowthBook

from examples.edges.assign import assign
from tests.support.model import conversion, impression
from tests.support.node import run_node
from tests.support.rig import eventually, run_command

RATES = {"mobile": {"A": 0.1, "B": 0.4}, "desktop": {"A": 0.4, "B": 0.1}}
JAVASCRIPT = """
import { GrowthBookClient } from "@growthbook/growthbook";
const [payload, users] = process.argv.slice(-2).map((each) => JSON.parse(each));
const client = new GrowthBookClient().initSync({ payload });
const arms = users.map((attributes) => client.getFeatureValue("checkout", "", { attributes }));
console.log(JSON.stringify(arms));
"""


def test_a_stock_sdk_comes_to_send_phones_and_desktops_to_different_arms(rig):
    segments = {"device": ["mobile", "desktop", "TV (4K+)", 7]}
    rig.settings["experiments"]["checkout"] = {"arms": ["A", "B"], "segments": segments}
    replica, rng = rig.start(), random.Random(0)

    def payload():
        return json.loads(replica.get(f"/api/features/{rig.namespace}"))

    def python_sdk(users):
        client = GrowthBook(features=eventually(lambda: payload()["features"]))
        return [client.set_attributes(u) or client.get_feature_value("checkout", "") for u in users]

    kinds = {"mobile": "mobile", "desktop": "desktop", "TV (4K+)": "mobile", 7: "desktop"}
    kinds["fridge"] = "mobile"
    for step in range(300):
        users = [{"id": f"{step}-{i}", "device": rng.choice(list(kinds))} for i in range(100)]
        events, wrong = [], 0
        for user, arm in zip(users, python_sdk(users), strict=True):
            rate = RATES[kinds[user["device"]]][arm]
            events.append(impression(user["id"], arm, attributes={"device": user["device"]}))
            events += [conversion(user["id"])] * (rng.random() < rate)
            wrong += rate < 0.4
        if wrong < 3 and step > 15:
            break
        rig.send(events, partition=0)
        time.sleep(0.1)
    assert wrong < 3
    assert "unusable" not in rig.logs()
    rig.settled()
    assert "The arms' effects depend on device." in rig.command("status").stdout
    assert "Who wins where?" in rig.command("report", "checkout").stdout

    rig.command("pause", "checkout")
    eventually(lambda: json.loads(replica.get("/v1/allocations/checkout"))["state"] == "paused")
    devices = [" Mobile", "DESKTOP", "tv (4k+)", "TV 4K", 7, "7", "fridge", None]
    users = [{"id": f"u{i}"} | ({"device": d} if d else {}) for i in range(40) for d in devices]
    allocation = rig.allocation()
    expected = [assign(allocation, user["id"], user) for user in users]
    assert max(set(expected[0::8]), key=expected[0::8].count) == "B"
    assert max(set(expected[1::8]), key=expected[1::8].count) == "A"
    assert python_sdk(users) == expected
    arguments = "--input-type=module", "-e", JAVASCRIPT, json.dumps(payload()), json.dumps(users)
    assert json.loads(run_node(*arguments)) == expected


def test_produce_and_replay_send_attributes(rig):
    scenario, log = rig.folder / "scenario.toml", rig.folder / "log.csv"
    scenario.write_text(
        "visitors = 600\n[arms]\nA = { rate = 0.1 }\nB = { rate = 0.2 }\nC = { rate = 0.1 }\n"
        "[attributes.device]\nvalues = { mobile = 3, desktop = 1 }\n"
    )
    log.write_text("arm,converted,Device\nA,1,Tablet\nB,0,tablet\n")
    rig.settings["experiments"]["checkout"]["segments"] = {
        "device": ["mobile", "desktop", "tablet"]
    }
    rig.settings["events"] = {"attributes": {"device": "context.device.type"}}
    rig.start()
    for arguments in (("produce", scenario), ("replay", log)):
        done = run_command("banditd_sim", *arguments, "--config", rig.file)
        assert done.returncode == 0, done.stderr
    people = {
        each.when["device"]: sum(arm.impressions for arm in each.arms.values())
        for each in rig.settled().experiments["checkout"].segments
    }
    assert (people["tablet"], people["mobile"] + people["desktop"]) == (2, 600)
    assert 400 < people["mobile"] < 500
