"""No replica's clock and no producer's clock loses a conversion, holds weights or ends a test."""

import json
import random
import time
from datetime import datetime

import pytest

from banditd.clock import now_ms
from banditd.ingest.clocks import Clocks
from banditd.ingest.pacing import Pacer
from banditd.policy.allocate import rfc3339
from banditd.store.checkpoints import read_appended_clocks
from banditd.store.connection import Store
from tests.support.clocks import prelude, set_clock
from tests.support.direct import DAY, HOUR, PARTITION, T0, Direct, messages
from tests.support.model import conversion, impression
from tests.support.rig import eventually, family, traffic

EITHER_REDIS = pytest.mark.parametrize("told", [True, False], ids=["redis-time", "no-redis-time"])
# Small, slow batches, so that snapshots come between impressions and their conversions.
SLOWLY = """import time
from banditd.ingest.feed import Feed
take = Feed.take
Feed.take = lambda feed, runs: [
    (take(feed, [run._replace(records=run.records[i : i + 1000])]), time.sleep(0.05))
    for run in runs
    for i in range(0, len(run.records), 1000)
]"""


def trials(prefix, arm, count, at=None, experiment="checkout"):
    """Impressions, and a conversion for each."""
    at, units = at or now_ms(), [f"{prefix}-{i}" for i in range(count)]
    shown = [impression(unit, arm, at, experiment) for unit in units]
    return shown, [conversion(unit, at + 1, experiment=experiment) for unit in units]


def assert_weights_follow_counts(rig):
    """Several times over, which a replica that took itself to be behind would not do."""
    seen, rng = set(), random.Random(1)

    def changed_often():
        rig.send(traffic(100, rng=rng))  # the arms are equal, so the weights never settle
        seen.add(str(rig.allocation()["weights"]))
        return len(seen) > 5

    eventually(changed_often, 30)


@EITHER_REDIS
def test_a_clock_that_is_fast_for_seconds_leaves_no_mark(rig, told):
    replica = rig.start(prelude=prelude(redis_tells_time=told))
    shown, converted = trials("early", "A", 20)
    rig.send_tallied(shown)
    rig.settled()
    set_clock(replica, 90 * DAY)
    with rig.under_load():
        before = rig.allocation()["version"]
        eventually(lambda: rig.allocation()["version"] > before)
        time.sleep(1)
        assert rig.metric("staleness_seconds") < 60
    set_clock(replica, 0)
    rig.send_tallied(converted)
    rig.assert_exact()
    assert max(read_appended_clocks(Store(rig.config), [f"{rig.topic}:0"]).values()) <= now_ms()
    for record in rig.read_topic(rig.config.allocations_topic):
        allocation = json.loads(record.value())
        assert allocation["version"] <= now_ms()
        assert datetime.fromisoformat(allocation["updated_at"]).timestamp() <= time.time()


@EITHER_REDIS
def test_replicas_whose_clocks_stay_wrong_go_on_publishing(rig, told):
    leader = rig.start(prelude=prelude(HOUR, told))
    follower = rig.start(prelude=prelude(-30_000, told))
    eventually(lambda: rig.metric("consumer_lag", follower) == 0)  # it has partitions
    assert_weights_follow_counts(rig)
    for replica in (leader, follower):
        eventually(lambda replica=replica: 0 < rig.metric("staleness_seconds", replica) < 10)


def test_an_allocation_from_the_future_holds_no_weights_and_grows_older(rig):
    replica = rig.start()
    future_ms = now_ms() + 365 * DAY
    left = eventually(rig.allocation) | {"version": future_ms, "updated_at": rfc3339(future_ms)}
    replica.stop()
    rig.redis.set(Store(rig.config).allocation_key("checkout"), json.dumps(left))
    rig.start()
    eventually(lambda: 1 < rig.metric("allocation_age_seconds") < 60)
    assert_weights_follow_counts(rig)
    assert rig.allocation()["version"] > future_ms


def test_a_fast_clock_does_not_commit_before_the_window_is_over(rig):
    definition = {"arms": ["A", "B"], "policy": "etc", "explore": 10, "window": "1h"}
    rig.settings["experiments"] = {"checkout": definition, "brief": definition | {"window": "1s"}}
    rig.start(prelude=prelude(3 * DAY))
    for name in ("checkout", "brief"):
        rig.send([each for arm in "AB" for each in trials(arm, arm, 20, experiment=name)[0]])
    eventually(lambda: rig.allocation("brief")["state"] == "concluded")
    entry = rig.catalog().entries["checkout"]
    assert not entry.winner
    assert HOUR - 120_000 < entry.exploration.settled_ms - now_ms() < HOUR + 10_000


def test_stored_clocks_that_lie_in_the_future_heal(redis_url):
    direct = Direct(redis_url)
    store, future_ms, at = direct.store, now_ms() + 90 * DAY, now_ms()
    store.one("ZADD", store.key(0, "clocks"), future_ms, PARTITION)
    store.one("HSET", store.key(0, "state"), "event_ms", future_ms)
    Direct(redis_url, namespace=direct.config.namespace).feed([impression("u", at=at)], at)
    assert read_appended_clocks(store, [PARTITION]) == {PARTITION: at}
    assert int(store.one("HGET", store.key(0, "state"), "event_ms")) == at


def test_staleness_grows_while_a_record_waits_whatever_the_stored_clocks_say(rig, request):
    replica = rig.start()
    rig.settled()
    _, join = family(replica)
    join.suspend()
    request.addfinalizer(join.kill)
    rig.send([impression("waiting")])
    store = Store(rig.config)
    clocks = {f"{rig.topic}:{partition}": now_ms() + HOUR for partition in range(3)}
    eventually(lambda: rig.redis.hget(store.key(0, "state"), "head"))
    rig.redis.hset(store.key(0, "state"), "progress", json.dumps({"clocks": clocks}))
    eventually(lambda: 3 < rig.metric("staleness_seconds") < 60)
    assert rig.status().events.impression == 0


@pytest.mark.parametrize("partitions", [[0], [0, 1, 2]], ids=["one", "several"])
def test_bursts_stamped_ahead_in_a_backlog_lose_no_conversion(rig, partitions):
    rig.set_topic(rig.topic, "retention.ms", "-1")
    begun_ms, due = now_ms() - 200 * DAY, []
    for step, ahead_ms in enumerate([150 * DAY, 5 * HOUR, 3 * DAY, 90 * DAY, 400 * DAY] * 3):
        at = begun_ms + step * 6 * HOUR
        for partition in partitions:
            shown, converted = trials(f"{step}-{partition}", "A", 300, at)
            rig.send_tallied(shown, partition=partition, timestamp=at)
            strays = trials(f"stray-{step}-{partition}", "B", 1000, at + ahead_ms)[0]
            rig.send_tallied(strays, partition=partition, timestamp=at + ahead_ms)
            due.append(converted)
    for converted in due:
        rig.send_tallied(converted, partition=0, timestamp=begun_ms + 4 * DAY)
    rig.start(prelude=SLOWLY)
    rig.assert_exact()


def test_a_partition_that_begins_with_records_stamped_ahead_loses_no_conversion(rig):
    rig.set_topic(rig.topic, "retention.ms", "-1")
    begun_ms = now_ms() - 200 * DAY
    shown, converted = trials("early", "A", 300, begun_ms)
    rig.send_tallied(shown, partition=0, timestamp=begun_ms)
    for at in range(begun_ms, begun_ms + 100 * DAY, DAY):
        rig.send_tallied(trials(at, "C", 300, at)[0], partition=0, timestamp=at)
    ahead_ms = begun_ms + 150 * DAY
    rig.send_tallied(trials("stray", "B", 30_000, ahead_ms)[0], partition=1, timestamp=ahead_ms)
    rig.send_tallied(converted, partition=1, timestamp=begun_ms + 1)
    rig.start(prelude=SLOWLY)
    rig.assert_exact()


def test_a_partition_that_truly_begins_later_lets_a_rebuild_forget_as_it_goes():
    read_ms, now = {"old": T0, "new": T0 + 90 * DAY}, T0 + 1000 * DAY
    clocks, pacer, held_ms = Clocks(dict.fromkeys(read_ms, 0), began_ms=T0), Pacer(), []
    while read_ms["old"] < T0 + 200 * DAY:
        for partition in read_ms.keys() - pacer.too_far_ahead(clocks.of(read_ms), [], now):
            run = [messages([b""], at=read_ms[partition] + h * HOUR)[0] for h in range(24)]
            clocks.observe(partition, run, now)
            read_ms[partition] += DAY
        held_ms.append(read_ms["old"] - min(clocks.of(read_ms).values()))
    assert max(held_ms) < 5 * DAY
    assert abs(read_ms["new"] - read_ms["old"]) < 5 * DAY
