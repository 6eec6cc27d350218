"""How long a trial lasts, and when its person is forgotten."""

from unittest.mock import patch

import pytest

from banditd.store.ledger import read_ledgers, to_counts
from tests.support.direct import DAY, HOUR, T0, Direct
from tests.support.model import conversion, impression
from tests.support.oracle import observed

A, B = ("checkout", "A"), ("checkout", "B")


def remembering(redis_url, remember, namespace=None):
    definition = {"arms": ["A", "B"], "reward": "count", "remember": remember}
    return Direct(redis_url, {"checkout": definition}, namespace)


def arms(direct):
    return observed(direct.status()).arms


def test_a_visitor_who_returns_after_25_hours_and_buys_counts_on_the_first_arm(redis_url):
    back = T0 + 25 * HOUR
    direct = Direct(redis_url).feed([impression("u", "A"), impression("v", "A")]).wait_until(back)
    direct.feed([impression("u", "B"), conversion("u", back + 60_000), conversion("v")], back)
    assert arms(direct) == {A: (2, 1, 1)}
    assert direct.status().events.late == 1


@pytest.mark.parametrize(
    ("away", "counts"),
    [(30 * DAY - 1, {A: (1, 1, 1)}), (30 * DAY, {A: (1, 0, 0), B: (1, 1, 1)})],
)
def test_a_new_trial_starts_after_thirty_days_without_an_impression(redis_url, away, counts):
    direct = Direct(redis_url).feed([impression("u", "A")]).wait_until(T0 + away)
    assert arms(direct.feed([impression("u", "B"), conversion("u")], T0 + away)) == counts


@pytest.mark.parametrize(
    ("old", "new", "before", "after"),
    [
        ("10d", "2d", {A: (1, 1, 2)}, {A: (1, 1, 2), B: (1, 1, 1)}),
        ("2d", "10d", {A: (1, 1, 1), B: (1, 1, 1)}, {A: (1, 1, 1), B: (1, 1, 2)}),
    ],
    ids=["shorter", "longer"],
)
def test_a_new_remember_holds_from_when_it_is_applied(redis_url, old, new, before, after):
    def visit(arm, day):
        return [impression("u", arm, T0 + day * DAY), conversion("u", T0 + day * DAY + 1)]

    direct = remembering(redis_url, old).feed(visit("A", 0)).feed(visit("B", 5), T0 + 5 * DAY)
    assert arms(direct) == before
    with patch("banditd.store.catalog.now_ms", return_value=T0 + 6 * DAY):
        direct = remembering(redis_url, new, direct.config.namespace)
    direct.wait_until(T0 + 6 * DAY).feed(visit("A", 0) + visit("B", 5), T0 + 6 * DAY)
    assert arms(direct) == before
    direct.feed(visit("B", 10), T0 + 10 * DAY).wait_until(T0 + 60 * DAY)
    assert arms(direct) == after
    assert direct.remembered() == 0
    counts = to_counts(*read_ledgers(direct.store, direct.catalog.live))
    assert counts.summed(counts.time_ms // DAY).amounts.min() >= 0


def test_sending_an_old_log_again_changes_no_count(redis_url):
    log = [impression(i, "AB"[i % 2], T0 + i * HOUR) for i in range(100)]
    log += [conversion(i // 2, T0 + i // 2 * HOUR + i) for i in range(20)]
    direct = remembering(redis_url, "30d").feed(log, T0 + 5 * DAY)
    for day in (5, 15, 29):
        direct.wait_until(T0 + day * DAY).take_over().feed(log, T0 + day * DAY)
        assert arms(direct) == {A: (50, 5, 10), B: (50, 5, 10)}
    assert direct.status().events.duplicate == 3 * 120


@pytest.mark.parametrize("order", [1, -1])
def test_a_year_old_log_counts_though_it_is_sent_slowly(redis_url, order):
    then = T0 - 365 * DAY
    first, second = [impression("u", "A", then), conversion("u", then + 1)][::order]
    direct = Direct(redis_url).wait_until(T0).feed([first])
    direct.wait_until(T0 + 3 * DAY).take_over().wait_until(T0 + 6 * DAY)
    assert arms(direct.feed([second], T0 + 6 * DAY)) == {A: (1, 1, 1)}
    assert direct.wait_until(T0 + 14 * DAY).remembered() == 0


def test_a_person_is_forgotten_two_weeks_after_the_trial_and_the_counts_stay(redis_url):
    direct = Direct(redis_url).feed([impression("u"), conversion("u"), conversion("nobody")])
    assert direct.status().events.waiting == 1
    assert direct.wait_until(T0 + 44 * DAY - 1).remembered() == 3
    assert direct.wait_until(T0 + 44 * DAY + 1).remembered() == 0
    assert direct.take_over().join().remembered() == 0
    assert arms(direct) == {A: (1, 1, 1)}
    events = direct.status().events
    assert (events.waiting, events.unmatched) == (0, 1)


def test_under_steady_traffic_memory_levels_off_in_the_replica_and_in_redis(redis_url):
    direct, rows, stored = remembering(redis_url, "2d"), [], []
    for day in range(60):
        direct.feed([impression(f"{day}-{i}") for i in range(1000)], T0 + day * DAY)
        while direct.owners[0].snapshot(direct.shards):  # only when the owner finds one due
            pass
        rows.append(direct.remembered())
        stored.append(direct.stored_bytes())
    assert 16_000 <= min(rows[20:]) <= max(rows[20:]) <= 19_000
    assert max(stored[40:]) < 1.1 * max(stored[20:40])
    assert arms(direct) == {A: (60_000, 0, 0)}
