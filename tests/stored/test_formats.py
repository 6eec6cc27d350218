"""What any release stored in Redis opens, whole, in this one."""

import pytest
import redis

from banditd.store.connection import FORMAT, Store
from banditd_sim.services.process import free_port
from banditd_sim.services.redis_server import RedisServer
from tests.stored.snapshot import FOLDER, load, open_snapshot
from tests.support.direct import T0
from tests.support.model import conversion, impression, observed


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_snapshot_opens_and_counting_goes_on(own, tmp_path, version):
    url = own(RedisServer(tmp_path)).url
    load(redis.Redis.from_url(url), FOLDER / f"format-{version}.json")
    direct = open_snapshot(url)
    status = direct.status()
    assert direct.offset == 205
    assert (status.events.rejected, status.events.waiting, status.notices) == (1, 1, ["a notice"])
    assert status.experiments["decided"].winner == "B"
    assert status.experiments["checkout"].arms["B"].weight == pytest.approx(0.75, abs=0.03)

    direct.feed([impression(3, "B", T0), conversion("paid", T0, 2.5, "revenue")])
    direct.feed([conversion("shown", T0, 1, "revenue"), impression("early", "B", T0, "revenue")])
    assert observed(direct.status())[0] == {
        ("checkout", "A"): (10, 3, 3),
        ("checkout", "B"): (10, 2, 2),
        ("revenue", "A"): (1, 1, 2.5),
        ("revenue", "B"): (2, 2, 5),
    }
    assert direct.wait_until(T0 + 10**9).remembered() == 0


def test_a_newer_format_is_refused_and_left_as_it_is(rig):
    state = Store(rig.config).key(0, "state")
    rig.redis.hset(state, mapping={"format": FORMAT + 1, "revision": 1})
    rig.settings["http"] = {"port": free_port()}
    done = rig.command("run")
    assert done.returncode == 1
    assert "upgrade banditd" in done.stderr
    assert rig.redis.keys(f"{rig.namespace}:*") == [state.encode()]
