"""Units are forgotten by how far reading has come, whatever any clock says."""

import time

import pytest

from banditd.clock import now_ms
from tests.support.model import Tally, conversion, impression
from tests.support.rig import eventually, traffic

UNITS = [f"u{i}" for i in range(200)]
THREE_MEMORIES_S = 6
YEAR_MS = 365 * 86_400_000


@pytest.fixture
def rig(rig):
    rig.settings["experiments"]["checkout"] |= {"window": "1s", "clock_skew": "0s"}
    rig.tally = Tally(window_ms=1000, skew_ms=0)
    return rig


def remembered(rig):
    return sum(map(rig.redis.hlen, rig.redis.scan_iter(f"{rig.namespace}:*:units:*", 10_000)))


def show_units(rig):
    """Returns their conversions, once the impressions are in Redis."""
    at = now_ms()
    rig.send_tallied([impression(unit, at=at) for unit in UNITS], partition=0)
    eventually(lambda: remembered(rig) >= len(UNITS))
    return [conversion(unit, at + 500) for unit in UNITS]


def test_an_outage_longer_than_the_window_loses_no_conversion(rig):
    replica = rig.start()
    rig.settled()
    conversions = show_units(rig)
    replica.kill()
    rig.send_tallied(conversions, partition=1)
    for _ in range(THREE_MEMORIES_S * 2):
        rig.send_tallied(traffic(1000), partition=0)
        time.sleep(0.5)
    rig.start()
    rig.assert_exact()


def test_a_partition_far_behind_keeps_its_units_remembered(rig):
    slow = rig.new_producer(**{"transactional.id": rig.namespace})
    slow.init_transactions()
    slow.begin_transaction()
    slow.produce(rig.topic, None, b"an open transaction hides all behind it", partition=1)
    slow.flush()
    rig.start()
    rig.send_tallied(show_units(rig), partition=1)
    with rig.under_load(partition=0):
        time.sleep(THREE_MEMORIES_S)
    slow.commit_transaction()
    rig.assert_exact()


def test_idle_partitions_do_not_stop_expiry(rig):
    rig.start()
    show_units(rig)
    eventually(lambda: remembered(rig) == 0)
    rig.assert_exact()


@pytest.mark.parametrize("years", [-20, 70])
def test_a_clock_that_is_years_off_expires_nothing_and_keeps_nothing(rig, years):
    rig.settings["experiments"]["checkout"]["window"] = "4s"
    rig.start()
    rig.settled()
    conversions, wrong = show_units(rig), now_ms() + years * YEAR_MS
    for partition in range(3):
        strays = [impression(f"{partition}-{i}", "B", wrong) for i in range(100)]
        rig.send_tallied(strays, partition=partition, timestamp=wrong)
    rig.settled()
    rig.send_tallied([*conversions, conversion("0-0", wrong + 1)])
    rig.assert_exact()
    eventually(lambda: rig.allocation()["weights"]["A"] > 0.5)
    eventually(lambda: remembered(rig) == 0)
