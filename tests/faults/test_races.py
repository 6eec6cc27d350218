"""The scripts that replicas race each other with, on real Redis."""

import time

import pytest

from banditd.publish.lease import LeaseHolder
from banditd.store import ledger
from banditd.store.allocations import Lease, end_lease, read_allocations, swap_allocations
from banditd.store.receipts import Receipt, Swap, swap_receipts
from tests.support.direct import T0, Direct
from tests.support.model import impression
from tests.support.rig import eventually


@pytest.fixture
def direct(redis_url):
    return Direct(redis_url)


def show(direct, count):
    for _ in range(count):
        direct.feed([impression(f"u{direct.offset}", "A", T0 + direct.offset)])


def trials(direct):
    return direct.status().experiments["checkout"].arms["A"].impressions


def planned_compaction(direct):
    (entry,) = direct.catalog.live
    (stored,) = ledger.read_ledgers(direct.store, [entry])
    counts = ledger.to_counts(stored)
    return ledger.compaction(direct.store, entry, stored, counts, counts.time_ms[-1:])


def test_a_compaction_keeps_what_was_appended_after_it_read(direct):
    show(direct, 100)
    compaction = planned_compaction(direct)
    show(direct, 7)
    assert direct.store.one(*compaction) == 1
    assert trials(direct) == 107
    assert len(ledger.to_counts(*ledger.read_ledgers(direct.store, direct.catalog.live))) == 9


def test_of_two_compactions_the_second_does_nothing_though_the_ledger_is_as_long_again(direct):
    show(direct, 100)
    first, second = planned_compaction(direct), planned_compaction(direct)
    assert direct.store.one(*first) == 1
    show(direct, 98)
    assert direct.store.one(*second) == 0
    assert trials(direct) == 198


def test_a_lease_outlasts_a_slow_refresh_but_not_a_stuck_one(direct):
    slow, other = LeaseHolder(direct.store, 600, stuck_s=3), LeaseHolder(direct.store)
    assert slow.claim() == Lease.TAKEN
    time.sleep(1.5)
    assert other.claim() == Lease.ELSEWHERE
    assert slow.claim() == Lease.RENEWED
    eventually(lambda: other.claim() == Lease.TAKEN, 10)
    assert slow.claim() == Lease.ELSEWHERE
    end_lease(direct.store)


def test_a_lease_that_is_ended_is_free_at_once_and_no_renewal_takes_it_back(direct):
    leaver, other = LeaseHolder(direct.store, 600), LeaseHolder(direct.store)
    assert leaver.claim() == Lease.TAKEN
    end_lease(direct.store)
    time.sleep(0.4)
    assert other.claim() == Lease.TAKEN
    end_lease(direct.store)


def test_a_publisher_cannot_replace_an_allocation_that_it_has_not_seen(direct):
    store = direct.store
    assert swap_allocations(store, {}, {"a": b"1", "b": b"1"}) == ["a", "b"]
    assert swap_allocations(store, {}, {"a": b"unseen"}) == []
    seen = read_allocations(store, ["a", "b"])
    assert swap_allocations(store, seen, {"a": b"successor"}) == ["a"]
    assert swap_allocations(store, seen, {"a": b"stale", "b": b"2"}) == ["b"]
    assert read_allocations(store, ["a", "b"]) == {"a": b"successor", "b": b"2"}


def test_two_publishers_carry_evidence_over_once(direct):
    show(direct, 3)
    (entry,) = direct.catalog.live
    swap = Swap(entry, None, Receipt(entry.number, 1), *ledger.read_ledgers(direct.store, [entry]))
    assert len(swap_receipts(direct.store, [swap, swap])) == 1
    assert trials(direct) == 6
