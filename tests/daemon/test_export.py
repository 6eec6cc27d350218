import csv
import io
from collections import Counter

import numpy as np
import pytest

from banditd.commands.export import export
from banditd.counting.counts import Counts
from banditd.policy.allocate import rfc3339
from banditd.publish.analysis import Analysis
from banditd.store import ledger
from tests.support.direct import DAY, HOUR, T0, Direct
from tests.support.model import conversion, event, impression

PAID = {"goal": "Paid", "reward": "value"}
EXPERIMENTS = {"checkout": {"arms": ["A", "B"], "metrics": {"paid": PAID}}}
DAYS = 50


@pytest.fixture(scope="module")
def counted(redis_url):
    """Visitors who buy a little after their impression, and are counted in a later batch."""
    rng = np.random.default_rng(0)
    times_ms = np.sort(T0 + rng.integers(DAYS * DAY, size=6000)).tolist()
    people = [(f"u{i}", "AB"[rng.integers(2)], at, i % 3 == 0) for i, at in enumerate(times_ms)]
    direct, orders = Direct(redis_url, EXPERIMENTS), []
    analysis = Analysis(direct.store, compacting=True)
    for start in range(0, len(people) + 1, 120):
        batch = people[start : start + 120]
        now = batch[-1][2] + HOUR if batch else T0 + (DAYS + 1) * DAY
        direct.feed([impression(who, arm, at) for who, arm, at, _ in batch] + orders, now)
        buyers = [(who, at + HOUR) for who, _, at, buys in batch if buys]
        orders = [conversion(*buyer) for buyer in buyers]
        orders += [event("Paid", *buyer, value=2.5) for buyer in buyers]
        if batch:
            analysis.update(direct.catalog.live, now)
    return direct, people


@pytest.mark.parametrize("by", ["day", "hour"])
def test_days_are_exact_at_any_age_and_hours_for_five_weeks(counted, capsys, by):
    direct, people = counted
    hourly_from_ms = T0 + (DAYS - 36) * DAY
    expected = Counter()
    for _, arm, at, buys in people:
        start = rfc3339(at - at % (HOUR if by == "hour" and at >= hourly_from_ms else DAY))
        for column, amount in (
            ("impressions", 1),
            ("conversions", buys),
            ("paid.reward", buys * 2.5),
        ):
            expected[start, arm, column] += amount
    export(direct.config, "checkout", by)
    out, err = capsys.readouterr()
    assert expected == {
        (row["period_start"], row["arm"], column): float(row[column])
        for row in csv.DictReader(io.StringIO(out))
        for column in ("impressions", "conversions", "paid.reward")
    }
    assert (rfc3339(hourly_from_ms) in err) == (by == "hour")


def test_compaction_sums_old_hours_of_the_calendar_into_days(redis_url):
    direct = Direct(redis_url)
    store, (entry,) = direct.store, direct.catalog.live
    for day in range(64):
        counts = Counts.of(240, time_ms=T0 + day * DAY + np.arange(240) * HOUR // 10)
        counts.amounts[:, 0] = 1
        store.one("APPEND", ledger.ledger_key(store, entry), ledger.to_bytes(counts))
        Analysis(store, compacting=True).update([entry], T0 + 64 * DAY)
    calendar = ledger.to_counts(store.one("GET", ledger.calendar_key(store, entry)))
    assert calendar.amounts.sum() == 64 * 240
    assert len(calendar) == 28 + 36 * 24
