"""A replica's memory budget, and what a rebuild needs."""

import time

import pytest

from banditd.clock import now_ms
from tests.support.direct import DAY, T0, Direct
from tests.support.model import conversion, impression
from tests.support.oracle import observed
from tests.support.rig import Rig, eventually, traffic

BRIEF = {"checkout": {"arms": ["A", "B"], "remember": "2d"}}
# Leaves a budget of 200 MB with room for some 4,000 people.
CRAMPED = "from banditd import memory; memory._BASE_BYTES = 199_870_000"


def test_a_replica_at_its_budget_holds_events_back_and_goes_on_when_given_more(rig):
    rig.settings["memory_mb"] = 200
    replica = rig.start(prelude=CRAMPED)
    rig.send_tallied(traffic(6000))
    (notice,) = eventually(lambda: replica.status().notices)
    assert "held back" in notice
    assert "memory_mb" in notice
    counted = rig.status().events.impression
    rig.send_tallied(traffic(5000))

    def assert_holding(replica):
        rig.says("reached its memory budget")
        time.sleep(1)
        assert replica.status().memory.replica_full
        assert b'banditd_memory_days_left{of="replica"} 0.0' in replica.get("/metrics")
        assert b'"weights"' in replica.get("/v1/allocations/checkout")
        assert rig.status().events.impression == counted <= 6000
        assert rig.logs().count("reached its memory budget") == 1
        replica.stop()
        assert replica.child.returncode == 0
        replica.log.write_text("")

    assert_holding(replica)
    assert_holding(rig.start(prelude=CRAMPED))
    rig.settings["memory_mb"] = 300
    rig.start(prelude=CRAMPED)
    rig.assert_exact()
    assert rig.status().notices == []


def test_growth_that_will_not_fit_is_announced_days_ahead_with_its_cure(redis_url):
    def after_three_days(remember):
        direct = Direct(redis_url, {"checkout": {"arms": ["A", "B"], "remember": remember}})
        for day in range(3):
            direct.feed([impression(f"{day}-{i}") for i in range(1000)], T0 + day * DAY)
        direct.snapshot().append([], T0 + 2 * DAY + 1)
        direct.owners[0].join(direct.shards, spare_bytes=13 * 32_500)  # a day takes 32,500
        return direct.status()

    (notice,) = after_three_days("30d").notices
    assert "A replica will be full in about 13 days" in notice
    assert "`remember`" in notice
    assert after_three_days("1d").notices == []


def visits(day, part, at):
    """Of 6,000 a day, a tenth come daily, a tenth come every third day, and the rest are new."""
    units = [f"{i}-{(0, day % 3, day)[min(i % 10, 2)]}" for i in range(part, 6000, 12)]
    return [*map(impression, units), *(conversion(unit, at) for unit in units[::10])]


@pytest.fixture(scope="module")
def live_bytes(redis_url):
    """The most that Redis holds when the visits are read day by day."""
    direct, stored = Direct(redis_url, BRIEF), []
    for day in range(24):
        at = T0 + day * DAY
        direct.feed([event for part in range(12) for event in visits(day, part, at)], at)
        stored.append(direct.stored_bytes())
        while direct.owners[0].snapshot(direct.shards):
            stored.append(direct.stored_bytes())
    return max(stored)


@pytest.mark.parametrize("partitions", [1, 12])
def test_sixty_days_count_the_same_on_any_partitions_and_a_rebuild_forgets_what_is_over(
    own, tmp_path, brokers, redis_url, live_bytes, partitions
):
    rig, began = own(Rig(tmp_path, brokers, redis_url, partitions)), now_ms() - 60 * DAY
    rig.set_topic(rig.topic, "retention.ms", "-1")
    rig.settings["experiments"] = BRIEF
    for day in range(60):
        for part in range(12):
            at = began + day * DAY + part * 1000
            rig.send(visits(day, part, at), partition=(part + day) % partitions, timestamp=at)
    rig.start()
    counted = observed(rig.settled())
    assert counted.arms == {("checkout", "A"): (324_600, 30_100, 30_100)}

    keys = rig.redis.keys(f"{rig.namespace}:*")
    rig.redis.delete(*keys)
    assert observed(rig.settled()) == counted
    # The peak depends on how the two processes take turns, so `make bench` measures that.
    eventually(
        lambda: sum(rig.redis.memory_usage(k, samples=0) or 0 for k in keys) < 2 * live_bytes
    )
