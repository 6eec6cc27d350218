"""What remembered people cost in Redis and in a replica, and how fast they change hands."""

import json
import time

import numpy as np

from banditd.store.connection import Store
from banditd.store.outcomes import read_outcomes
from benchmarks.contenders import counted
from tests.support.model import event, impression
from tests.support.rig import eventually, peak_bytes, used_bytes

_QUIET_S = 70  # longer than an owner rests between the sweeps that forget


def growth(rig, workload):
    """Everyone stays remembered, so the cost of a person is seen at every size."""
    store, empty, samples = Store(rig.config), _stored_bytes(rig), []
    replica = rig.start()
    while counted(store) < workload.records:
        time.sleep(0.1)
        if (people := read_outcomes(store)[0].impression) > 1_000_000:
            over_base = used_bytes(replica) - 150e6
            samples.append(((_stored_bytes(rig) - empty) / people, over_base / people))
    names = "Redis bytes for a person", "replica bytes for a person, above 150 MB"
    for name, costs in zip(names, np.percentile(samples, [0, 50, 100], axis=0).T, strict=True):
        print(f"{name}: median {costs[1]:.1f}, from {costs[0]:.1f} to {costs[2]:.1f}")
    print(f"replica's peak with {people:,} people: {peak_bytes(replica) / 1e6:.0f} MB")
    report_commands(rig)


def takeover(rig, workload):
    """From stopping the only owner until its standby has counted a new event."""
    store, (owner,) = Store(rig.config), rig.replicas
    rig.start()
    time.sleep(5)
    owner, heir = sorted(rig.replicas, key=lambda r: -r.log.read_text().count("is loaded"))
    before, started_s, slowest_s = counted(store), time.monotonic(), 0
    owner.stop()
    rig.send([impression("newcomer", "a0", experiment="e0")], workload.topic)
    while counted(store) == before:
        asked_s = time.monotonic()
        assert json.loads(heir.get("/v1/allocations/e0"))["weights"]
        slowest_s = max(slowest_s, time.monotonic() - asked_s)
        time.sleep(0.02)
    print(
        f"takeover: {time.monotonic() - started_s:.1f} s, with weights served in at most"
        f" {slowest_s * 1000:.0f} ms; the new owner's peak is {peak_bytes(heir) / 1e6:.0f} MB"
    )
    report_commands(rig)


def rebuild(rig, workload, days):
    """Two replicas read a steady past. What is left once they have swept is the live memory."""
    store, empty, samples = Store(rig.config), _stored_bytes(rig), []
    rig.start(2)
    while (done := counted(store)) < workload.records:
        samples.append((done / workload.records, (_stored_bytes(rig) - empty) / 1e6))
        time.sleep(0.05)
    time.sleep(_QUIET_S)
    shares, sizes = np.transpose(samples)
    peaks = (sizes[(shares * 6).astype(int) == sixth].max(initial=0) for sixth in range(6))
    print(f"{days} days: Redis's peak MB in each sixth:", *map(round, peaks), end="; ")
    print(f"live: {(_stored_bytes(rig) - empty) / 1e6:.0f} MB")


def shared_goal(rig, experiments=1000, purchases=20_000):
    definition = {"arms": ["A", "B"], "goal": "purchase", "reward": "value"}
    rig.settings["experiments"] = {f"e{i}": definition for i in range(experiments)}
    rig.start()
    rig.settled()
    eventually(lambda: rig.allocation(f"e{experiments - 1}"))
    before = _stored_bytes(rig)
    rig.send(event("purchase", f"buyer-{i}", value=i / 100) for i in range(purchases))
    assert rig.settled().events.waiting == purchases
    each = (_stored_bytes(rig) - before) / purchases
    print(f"Redis bytes for a purchase whose goal {experiments:,} experiments share: {each:.0f}")


def report_commands(rig):
    times_ms = [entry["duration"] / 1000 for entry in rig.redis.slowlog_get(-1)] or [0]
    median, p99, worst = np.percentile(times_ms, [50, 99, 100])
    print(f"commands over 1 ms: median {median:.1f} ms, p99 {p99:.1f} ms, longest {worst:.1f} ms")


def _stored_bytes(rig):
    return rig.redis.info("memory")["used_memory"]
