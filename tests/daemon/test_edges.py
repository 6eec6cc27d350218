"""Stock SDKs and the example readers, against a running daemon."""

import json
import random
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import msgspec
import pytest
from growthbook import GrowthBook

from banditd_schemas.allocation import Allocation
from banditd_sim.demo.process import free_port
from examples.edges.assign import assign
from tests.support.node import run_node
from tests.support.rig import eventually, traffic

USERS = [*(f"u-{i}" for i in range(2000)), "ünï", "用户", "u-😀"]


@pytest.fixture
def edge_url(rig):
    """Of a daemon whose ranges have been cut up by moving weights, and now stand still."""
    rig.settings["http"] = {"edge_port": free_port()}
    replica = rig.start()
    rng = random.Random(0)
    eventually(lambda: rig.send(traffic(20, rng=rng)) or len(rig.allocation()["ranges"]) > 3)
    rig.command("pause", "checkout")
    eventually(lambda: json.loads(replica.get("/v1/allocations/checkout")) == rig.allocation())
    return f"http://127.0.0.1:{rig.settings['http']['edge_port']}"


def python_sdk(url, namespace, users):
    tracked = []
    client = GrowthBook(
        api_host=url,
        client_key=namespace,
        cache_ttl=0,
        on_experiment_viewed=lambda experiment, result, **_: tracked.append(
            {"unit_id": result.hashValue, "arm": result.key, "version": experiment.phase}
        ),
    )
    client.load_features()
    for user in users:
        client.set_attributes({"id": user})
        assert client.get_feature_value("checkout", None) == tracked[-1]["arm"]
    return tracked


def test_both_sdks_the_simulator_and_the_example_give_a_user_the_same_arm(rig, edge_url):
    allocation = rig.allocation()
    version = str(allocation["version"])
    expected = [{"unit_id": u, "arm": assign(allocation, u), "version": version} for u in USERS]
    ours = msgspec.convert(allocation, Allocation)
    assert [ours.arm_of(user) for user in USERS] == [each["arm"] for each in expected]
    assert python_sdk(edge_url, rig.namespace, USERS) == expected

    printed = run_node("growthbook.mjs", edge_url, rig.namespace, "checkout", *USERS)
    assert list(map(json.loads, printed.splitlines())) == expected


def test_a_concluded_experiment_is_still_tracked(rig, edge_url):
    rig.command("conclude", "checkout", "C")
    eventually(
        lambda: json.load(urlopen(f"{edge_url}/v1/allocations/checkout"))["weights"]["C"] == 1
    )
    assert {each["arm"] for each in python_sdk(edge_url, rig.namespace, USERS[:200])} == {"C"}


def test_the_edge_port_serves_allocations_alone_with_cors(rig, edge_url):
    for method in ("GET", "OPTIONS"):
        reply = urlopen(Request(f"{edge_url}/api/features/{rig.namespace}", method=method))
        assert reply.headers["Access-Control-Allow-Origin"] == "*"
    for path in ("/v1/status", "/metrics", "/api/features/other"):
        with pytest.raises(HTTPError, match="404"):
            urlopen(edge_url + path)
    assert "Access-Control-Allow-Origin" not in urlopen(f"{rig.replicas[0].url}/v1/status").headers
