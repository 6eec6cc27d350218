"""Many experiments, many arms, strangers' names and heavy backlogs."""

import json
import random

import pytest

from tests.support.model import impression
from tests.support.rig import eventually, peak_bytes, traffic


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
    added = set(rig.redis.keys(f"{rig.namespace}:*")) - keys
    assert all(key.endswith(b":slices") for key in added)  # the first snapshot may come meanwhile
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
