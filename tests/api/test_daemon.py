"""The example and the OpenAPI description, against a running daemon."""

import os
import subprocess
import sys
from pathlib import Path

import httpx
import jsonschema
import pytest

from banditd_sim.demo.process import free_port
from tests.api.conftest import AB, TOKEN
from tests.support.rig import Rig, eventually

EXAMPLE = Path(__file__).parents[2] / "examples/api/headlines.py"


@pytest.fixture(scope="module")
def running(tmp_path_factory, brokers, redis_url):
    with Rig(tmp_path_factory.mktemp("api"), brokers, redis_url) as rig:
        rig.settings["http"] = {"admin_token": TOKEN, "edge_port": free_port()}
        url, headers = rig.start().url, {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=20) as api:
            yield rig, api


def test_the_example_creates_a_test_that_learns_ends_and_is_archived(running):
    rig, api = running
    assert len(EXAMPLE.read_text().splitlines()) <= 30
    arguments = [rig.replicas[0].url, rig.namespace, rig.settings["kafka"]["brokers"], rig.topic]
    done = subprocess.run(
        [sys.executable, EXAMPLE, *arguments],
        env=os.environ | {"BANDITD_TOKEN": TOKEN},
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert done.stdout.endswith(" is archived on bold\n"), done.stderr
    arms = api.get(f"/v1/experiments/{done.stdout.split()[0]}").json()["status"]["arms"]
    assert arms["bold"]["conversions"] > arms["plain"]["conversions"]
    assert arms["plain"]["impressions"] > 0
    assert TOKEN not in rig.logs()
    assert "Traceback" not in rig.logs()


def test_every_described_route_answers_as_described(running):
    rig, api = running
    api.put("/v1/experiments/a%2Fb c", json=AB)
    eventually(lambda: api.get("/v1/allocations/a%2Fb c").is_success)
    description = api.get("/openapi.json").json()
    user = {"context": {"targetingKey": "u"}}
    bodies = {"putExperiment": AB, "concludeExperiment": {"arm": "A"}}
    bodies |= {"evaluateFlag": user, "evaluateFlags": user}
    calls = [(m, p, o) for p, methods in description["paths"].items() for m, o in methods.items()]
    edge_url = f"http://127.0.0.1:{rig.settings['http']['edge_port']}"
    for method, path, operation in sorted(calls, key=lambda call: call[0] == "delete"):
        path = path.format(name="a%2Fb c", namespace=rig.namespace)
        body = bodies.get(operation["operationId"])
        with api.stream(method, edge_url + path, json=body) as public:
            assert public.is_success == (operation["tags"] == ["edges"]), path
        with api.stream(method, path, json=body) as reply:
            assert reply.is_success, path
            content = operation["responses"][str(reply.status_code)].get("content", {})
            for media, described in content.items():
                assert reply.headers["content-type"].startswith(media)
                if media == "application/json":
                    reply.read()
                    schema = described["schema"] | {"components": description["components"]}
                    jsonschema.validate(reply.json(), schema)
