"""People are forgotten by how far reading has come, whatever any clock says."""

import time

import pytest

from banditd.clock import now_ms
from tests.support.direct import DAY
from tests.support.model import conversion, impression
from tests.support.rig import eventually

UNITS = [f"u{i}" for i in range(200)]
IMPRESSION_BYTES = 25


@pytest.fixture
def rig(rig):
    rig.set_topic(rig.topic, "retention.ms", "-1")
    return rig


@pytest.fixture
def long_ago():
    return now_ms() - 60 * DAY


def show_units(rig, at):
    """Returns their conversions, once the impressions are counted."""
    rig.send_tallied([impression(unit, at=at) for unit in UNITS], partition=0, timestamp=at)
    eventually(lambda: rig.status().events.impression == len(UNITS))
    return [conversion(unit, at + 500) for unit in UNITS]


def test_an_outage_longer_than_people_are_remembered_loses_no_conversion(rig, long_ago):
    replica = rig.start()
    conversions = show_units(rig, long_ago)
    replica.kill()
    rig.send_tallied(conversions, partition=1, timestamp=long_ago + 500)
    for day in range(1, 60):
        shown = [impression(f"{day}-{i}") for i in range(200)]
        rig.send_tallied(shown, partition=0, timestamp=long_ago + day * DAY)
    rig.start()
    rig.assert_exact()


def test_a_partition_far_behind_keeps_its_people_remembered(rig, long_ago):
    slow = rig.new_producer(**{"transactional.id": rig.namespace})
    slow.init_transactions()
    slow.begin_transaction()
    slow.produce(rig.topic, None, b"an open transaction hides all behind it", partition=1)
    slow.flush()
    rig.start()
    rig.send_tallied(show_units(rig, long_ago), partition=1, timestamp=long_ago + 500)
    with rig.under_load(partition=0):
        rig.counts_on()
        time.sleep(2)
    slow.commit_transaction()
    rig.assert_exact()


def test_idle_partitions_do_not_stop_forgetting(rig, long_ago):
    rig.start()
    show_units(rig, long_ago)
    before = rig.status().memory.remembered_bytes
    rig.send_tallied([impression(f"new{i}") for i in range(50)], partition=0)
    eventually(lambda: rig.status().memory.remembered_bytes == before - 150 * IMPRESSION_BYTES)
    rig.assert_exact()


@pytest.mark.parametrize("years", [-20, 70])
def test_a_clock_that_is_years_off_makes_nobody_forgotten(rig, years):
    rig.start()
    conversions, wrong = show_units(rig, now_ms()), now_ms() + years * 365 * DAY
    for partition in range(3):
        strays = [impression(f"{partition}-{i}", "B", wrong) for i in range(100)]
        rig.send_tallied(strays, partition=partition, timestamp=wrong)
    rig.settled()
    rig.send_tallied([*conversions, conversion("0-0", wrong + 1)])
    rig.assert_exact()
    eventually(lambda: rig.allocation()["weights"]["A"] > 0.5)
