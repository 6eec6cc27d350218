"""Many experiments, many arms, strangers' names and heavy backlogs."""

import json
import random

import pytest

from banditd.clock import now_ms
from banditd_sim.services.redis_server import RedisServer
from tests.support.model import impression
from tests.support.rig import Rig, eventually, peak_bytes, traffic


def test_a_thousand_experiments_and_one_of_a_hundred_arms(rig):
    names = [f"e{i}" for i in range(1000)]
    rig.settings["experiments"] = {name: {"arms": list("ABCDEFGHIJ")} for name in names}
    rig.settings["experiments"]["wide"] = {"arms": [f"a{i}" for i in range(100)]}
    replica = rig.start()
    rig.send_tallied(traffic(30_000, names))
    rig.send_tallied([impression(i, f"a{i % 100}", experiment="wide") for i in range(1000)])
    rig.assert_exact()
    eventually(lambda: rig.metric("arm_impressions") == 31_000)
    allocations = json.loads(replica.get("/v1/allocations")).values()
    assert [sum(each["weights"].values()) for each in allocations] == pytest.approx([1] * 1001)


def test_unknown_names_create_no_keys_and_no_labels(rig):
    replica = rig.start()
    rig.send(traffic(10))
    rig.settled()
    keys = set(rig.redis.keys(f"{rig.namespace}:*"))
    rig.send([impression(i, f"stranger{i}") for i in range(1000)])
    rig.send([impression(i, experiment=f"stranger{i}") for i in range(1000)])
    events = rig.settled().events
    assert (events.rejected, events.ignored) == (1000, 1000)
    assert set(rig.redis.keys(f"{rig.namespace}:*")) == keys
    eventually(lambda: replica.status().events == events)
    assert b"stranger" not in replica.get("/metrics") + replica.get("/v1/status")


@pytest.mark.parametrize(
    ("records", "padding", "compression"),
    [(600, 900_000, "none"), (60_000, 10_000, "zstd")],
    ids=["huge records", "tightly compressed"],
)
def test_a_heavy_backlog_is_read_in_under_300_mb(rig, records, padding, compression):
    rig.producer = rig.new_producer(**{"compression.type": compression, "linger.ms": 50})
    filler = random.Random(0).randbytes(padding // 2).hex()
    for start in range(0, records, 100):
        rig.send_tallied([impression(i) | {"page": filler} for i in range(start, start + 100)])
    replica = rig.start()
    rig.assert_exact()
    assert peak_bytes(replica) < 300e6


def test_redis_never_holds_the_whole_of_a_long_backlog(own, tmp_path, brokers):
    rig = own(Rig(tmp_path, brokers, own(RedisServer(tmp_path)).url))
    rig.settings["experiments"]["checkout"]["window"] = "10s"
    seconds, rate, started_ms = 300, 2000, now_ms() - 300_000
    for partition in range(3):
        for second in range(partition * 2, seconds, 6):
            units = range(second * rate, (second + 2) * rate)
            rig.send(
                map(impression, units), partition=partition, timestamp=started_ms + second * 1000
            )
    rig.start()
    assert rig.settled().events.impression == seconds * rate
    assert rig.redis.info()["used_memory_peak"] < seconds * rate * 45 * 0.6
