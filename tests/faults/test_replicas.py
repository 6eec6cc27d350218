"""Replicas die, freeze, join and leave."""

import signal

import psutil
import pytest

from tests.support.rig import eventually, family, traffic
from tests.support.saboteur import STEPS

PROTOCOLS = {
    "classic": {"session.timeout.ms": 3000},
    "consumer": {"group.protocol": "consumer"},
}
EXPERIMENTS = ("checkout", "search", "ads", "mail")


@pytest.fixture(params=PROTOCOLS)
def rig(rig, request):
    rig.settings["kafka"]["client"] = PROTOCOLS[request.param]
    rig.settings["redis"]["shards"] = 2  # so that a batch can be half written
    rig.settings["experiments"] = {name: {"arms": ["A", "B", "C"]} for name in EXPERIMENTS}
    return rig


def test_a_replica_killed_at_each_step_of_a_batch_loses_nothing(rig):
    steps = STEPS["group.protocol" in rig.settings["kafka"]["client"] :: 2]  # half for each
    with rig.under_load(experiments=EXPERIMENTS):
        for step in steps:
            rig.send([f"garbage {step}"])
            victim = rig.start(sabotage=f"SIGKILL:{step}")
            assert victim.child.wait(60) == -signal.SIGKILL
    rig.start()
    rig.assert_exact()
    letters = {message.value() for message in rig.read_topic(rig.config.dead_letters_topic)}
    assert letters == {f"garbage {step}".encode() for step in steps}
    assert rig.status().events.rejected == len(steps)


@pytest.mark.parametrize("step", ["decoded", "half-appended", "log-read"])
def test_a_zombie_that_wakes_with_a_batch_in_hand_counts_nothing_twice(rig, step):
    with rig.under_load(experiments=EXPERIMENTS):
        zombie = rig.start(sabotage=f"SIGSTOP:{step}")
        eventually(lambda: psutil.Process(zombie.child.pid).status() == psutil.STATUS_STOPPED)
        successor = rig.start()
        rig.settled()
        for process in family(zombie):
            process.resume()
        successor.stop()
        rig.counts_on()
    rig.assert_exact()
    eventually(lambda: rig.latest_on_topic() == rig.allocation())


def test_replicas_join_and_leave_in_the_middle_of_a_backlog(rig):
    rig.send_tallied(traffic(100_000, EXPERIMENTS))
    with rig.under_load(experiments=EXPERIMENTS):
        first = rig.start()
        rig.start(2)
        first.stop()
        rig.counts_on()
        rig.replicas[1].stop()
    rig.assert_exact()
    assert [replica.child.poll() for replica in rig.replicas] == [0, 0, None]
