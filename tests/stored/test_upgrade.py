"""Release 0.1.0 itself, taken from the repository's history, with today's replica beside it."""

import io
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from banditd.clock import now_ms
from banditd_sim.demo.redis_server import RedisServer
from banditd_sim.demo.replica import Replica
from tests.support.model import conversion, impression
from tests.support.oracle import observed
from tests.support.rig import Rig, eventually

RELEASE = "9e078d2"
PACKAGES = ("consumer", "producer_sim", "schemas")


@pytest.fixture
def release(tmp_path):
    command = ["git", "archive", RELEASE, "docs", *PACKAGES]
    archive = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(tmp_path / "release", filter="data")
    return tmp_path / "release"


def python_of(release):
    path = os.pathsep.join(str(release / package) for package in PACKAGES)
    python = ["env", f"PYTHONPATH={path}", sys.executable]
    where = "import banditd, banditd_schemas; print(banditd.__file__, banditd_schemas.__file__)"
    assert subprocess.check_output([*python, "-c", where], text=True).count(str(release)) == 2
    return python


def restrict(rig, release):
    """To the rights that the release's manual asks for."""
    manual = (release / "docs/operations.md").read_text()
    rights = re.search(r"ACL SETUSER[^`]*", manual)[0].replace("banditd:", f"{rig.namespace}:")
    rig.redis.execute_command(*rights.split())
    settings = rig.settings["redis"]
    settings["url"] = settings["url"].replace("//", "//banditd:PASSWORD@")


def test_an_upgrade_under_traffic_is_exact_and_the_old_replica_exits(
    own, tmp_path, brokers, release
):
    rig = own(Rig(tmp_path, brokers, own(RedisServer(tmp_path)).url))
    restrict(rig, release)
    rig.settings["redis"]["shards"] = 2
    rig.settings["experiments"]["revenue"] = {"arms": ["A", "B", "C"], "reward": "value"}
    old = Replica(tmp_path, rig.settings)
    old.command[:1] = python_of(release)
    rig.replicas.append(old)
    old.start()

    at = now_ms()
    rig.send_tallied([impression(i, "ABC"[i % 3], at, "revenue") for i in range(300)])
    rig.send_tallied([conversion(i, at, 2, "revenue") for i in range(250, 350)])
    with rig.under_load():
        eventually(lambda: rig.status().events.impression > 2000)
        assert rig.redis.keys("*:units:*")
        assert not rig.redis.keys("*:log")
        rig.start()
        assert old.child.wait(45) == 1
        assert "upgrade banditd" in old.log.read_text()
        rig.counts_on()
    rig.send_tallied([conversion(i, at + 1, 3, "revenue") for i in range(200, 280)])
    rig.send_tallied([impression(i, "ABC"[i % 3], at, "revenue") for i in range(290, 320)])
    rig.send_tallied(rig.tallied[2][0])
    assert observed(rig.settled()) == rig.expected()

    rig.settings["experiments"]["revenue"]["reward"] = "count"
    assert rig.command("recount", "revenue").stdout.endswith("is recounted\n")
    assert observed(rig.settled()).arms == rig.expected().arms
    # redis-py offers its name on connecting, and takes no for an answer.
    assert {denied["object"] for denied in rig.redis.acl_log()} <= {"client|setinfo"}
    assert "Traceback" not in rig.logs()
