"""20,000 events a second for ten windows: how old the weights get, and how memory behaves."""

import itertools
import json
import time

import numpy as np
import psutil

from benchmarks import formats
from benchmarks.throughput import cpu_s
from tests.support.model import conversion, impression
from tests.support.rig import peak_bytes

RATE, WINDOW_S, WINDOWS = 20_000, 10, 10
MEMORY_S = 2 * WINDOW_S + 5
PROBES = [f"probe{i}" for i in range(60)]
STEPS_PER_S = 20


def steady(rig):
    rig.settings["experiments"] = {name: {"arms": ["A", "B"]} for name in PROBES} | {
        "e0": {"arms": ["a0", "a1", "a2"], "window": f"{WINDOW_S}s"}
    }
    replica = rig.start()
    rig.settled()
    time.sleep(3)
    before_s = cpu_s(replica)
    time.sleep(10)
    print(f"idle daemon, 61 experiments: {(cpu_s(replica) - before_s) / 10:.1%} of a core")

    probes, units, empty = _Probes(rig), itertools.count(), rig.redis.info()["used_memory"]
    started_s, samples = time.monotonic(), []
    for step in range(WINDOWS * WINDOW_S * STEPS_PER_S):
        probes.listen_until(started_s + step / STEPS_PER_S)
        now_ms = int(time.time() * 1000)
        for unit in itertools.islice(units, RATE * 9 // 10 // STEPS_PER_S):
            for converts in (False, True)[: 1 + (unit % 9 == 0)]:
                event = formats.native(converts, 0, unit // 9 % 3, b"%032x" % unit, now_ms)
                rig.producer.produce(rig.topic, event)
        probes.send(step)
        if step % STEPS_PER_S == 0:
            daemon = psutil.Process(replica.child.pid).memory_info().rss
            samples.append((rig.redis.info()["used_memory"] - empty, daemon))
    probes.listen_until(time.monotonic() + 3)

    assert not probes.waiting
    median, p99, worst = np.percentile(probes.ages_s, [50, 99, 100])
    print(
        f"event to weights, {len(probes.ages_s):,} probes: median {median:.2f} s,"
        f" p99 {p99:.2f} s, worst {worst:.2f} s"
    )
    peaks = np.reshape(samples, (WINDOWS, WINDOW_S, 2)).max(axis=1) / 1e6
    for name, column in zip(("Redis", "daemon"), peaks.T, strict=True):
        print(f"{name} peak MB, window by window:", *column.round().astype(int))
    print(f"the sizing formula gives {RATE * 0.9 * 2 * MEMORY_S * 50 / 1e6:.0f} MB")
    _report_scripts(rig)


class _Probes:
    """Each probe is a trial that must move its experiment's weights, timed until they are heard."""

    def __init__(self, rig):
        self._rig = rig
        self._channels = rig.redis.pubsub(ignore_subscribe_messages=True)
        self._channels.psubscribe(f"{rig.namespace}:allocation:probe*")
        self.waiting, self.ages_s = {}, []

    def send(self, step):
        turn, number = divmod(step, len(PROBES))
        name, arm = PROBES[number], "AB"[turn % 2]
        assert name not in self.waiting, "weights are over three seconds old"
        self.waiting[name] = time.monotonic()
        for event in (conversion(step, experiment=name), impression(step, arm, experiment=name)):
            self._rig.producer.produce(self._rig.topic, json.dumps(event), name)
        self._rig.producer.poll(0)

    def listen_until(self, end_s):
        while (left_s := end_s - time.monotonic()) > 0:
            if message := self._channels.get_message(timeout=left_s):
                sent_s = self.waiting.pop(json.loads(message["data"])["experiment"])
                self.ages_s.append(time.monotonic() - sent_s)


def backlog_memory(rig, workload):
    """Every unit of the workload stays remembered, so memory per unit is seen at every size."""
    costs, units, empty = [], 0, rig.redis.info()["used_memory"]
    replica = rig.start()
    while units < workload.records * 0.87:
        time.sleep(0.1)
        tables = rig.redis.keys("*:units:*")
        pipeline = rig.redis.pipeline().info("memory")
        for table in tables:
            pipeline.hlen(table)
        memory, *sizes = pipeline.execute()
        if (units := sum(sizes)) > 500_000:
            costs.append((memory["used_memory"] - empty) / units)
    low, median, high = np.percentile(costs, [0, 50, 100])
    print(f"Redis bytes per remembered unit: median {median:.1f}, from {low:.1f} to {high:.1f}")
    print(f"daemon peak on a backlog: {peak_bytes(replica) / 1e6:.0f} MB")
    _report_scripts(rig)


def _report_scripts(rig):
    times_ms = [entry["duration"] / 1000 for entry in rig.redis.slowlog_get(-1)] or [0]
    median, p99, worst = np.percentile(times_ms, [50, 99, 100])
    print(f"commands over 1 ms: median {median:.1f} ms, p99 {p99:.1f} ms, longest {worst:.1f} ms")
