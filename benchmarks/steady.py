"""20,000 events a second for a while: how old the weights get."""

import itertools
import json
import time

import numpy as np

from benchmarks import formats
from benchmarks.memory import report_commands
from benchmarks.throughput import cpu_s
from tests.support.model import conversion, impression

RATE, SECONDS = 20_000, 100
PROBES = [f"probe{i}" for i in range(60)]
STEPS_PER_S = 20


def steady(rig):
    rig.settings["experiments"] = {name: {"arms": ["A", "B"]} for name in PROBES} | {
        "e0": {"arms": ["a0", "a1", "a2"]}
    }
    replica = rig.start()
    rig.settled()
    time.sleep(3)
    before_s = cpu_s(replica)
    time.sleep(10)
    print(f"idle daemon, 61 experiments: {(cpu_s(replica) - before_s) / 10:.1%} of a core")

    probes, units, started_s = _Probes(rig), itertools.count(), time.monotonic()
    for step in range(SECONDS * STEPS_PER_S):
        probes.listen_until(started_s + step / STEPS_PER_S)
        now_ms = int(time.time() * 1000)
        for unit in itertools.islice(units, RATE * 9 // 10 // STEPS_PER_S):
            for converts in (False, True)[: 1 + (unit % 9 == 0)]:
                event = formats.native(converts, 0, unit // 9 % 3, b"%032x" % unit, now_ms)
                rig.producer.produce(rig.topic, event)
        probes.send(step)
    probes.listen_until(time.monotonic() + 3)

    assert not probes.waiting
    median, p99, worst = np.percentile(probes.ages_s, [50, 99, 100])
    print(
        f"event to weights, {len(probes.ages_s):,} probes: median {median:.2f} s,"
        f" p99 {p99:.2f} s, worst {worst:.2f} s"
    )
    report_commands(rig)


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
