"""The Lua, on real Redis."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from banditd.publish.analysis import Analysis
from banditd.store.ledger import read_ledgers
from tests.support.direct import T0, Direct
from tests.support.model import Tally, conversion, impression, observed
from tests.support.rig import traffic

MINUTE = {"arms": ["A", "B", "C"], "window": "1m"}
TWO = {"checkout": MINUTE | {"reward": "value"}, "ads": MINUTE | {"reward": "value"}}

units = st.sampled_from(["u1", "u2", "u3", "ü4"])
times = st.sampled_from([-5001, -5000, 0, 1, 30_000, 60_000, 60_001, 90_000]).map(T0.__add__)
names = st.sampled_from(list(TWO))
events = st.one_of(
    st.builds(impression, units, st.sampled_from("ABC"), times, names),
    st.builds(conversion, units, times, st.sampled_from([-2.5, 0, 1, 40]), names),
)


@settings(max_examples=250)
@given(
    st.lists(st.lists(events, min_size=1, max_size=12), min_size=1, max_size=6), st.integers(1, 3)
)
def test_counts_match_the_model_in_any_order_and_batching(redis_url, batches, shards):
    direct, tally = Direct(redis_url, TWO, shards=shards), Tally(window_ms=60_000)
    for batch in batches:
        direct.feed(batch)
        tally.add(batch)
    assert observed(direct.status()) == tally.result()


def test_a_repeat_on_another_arm_is_a_conflict_and_the_first_stays(redis_url):
    status = Direct(redis_url).feed([impression("u", arm) for arm in "AAB"]).status()
    assert (status.events.duplicate, status.events.conflict) == (1, 1)
    assert observed(status)[0] == {("checkout", "A"): (1, 0, 0)}


def test_each_experiment_has_its_own_window(redis_url):
    windows = {"hour": "1h", "second": "1s", "minute": "1m"}
    direct = Direct(redis_url, {name: MINUTE | {"window": w} for name, w in windows.items()})
    direct.feed([impression("u", "B", T0, name) for name in windows])
    direct.feed([conversion("u", T0 + 2000, experiment=name) for name in windows])
    converted = {
        name: each.arms["B"].conversions for name, each in direct.status().experiments.items()
    }
    assert converted == {"hour": 1, "second": 0, "minute": 1}


def test_racing_writers_count_a_batch_once(redis_url):
    direct, batch = Direct(redis_url), traffic(500)
    (calls,) = direct.plan(batch)
    with ThreadPoolExecutor(8) as threads:
        taken = [reply for (reply,) in threads.map(direct.run, [calls] * 8)]
    assert sum(taken) == 1
    assert observed(direct.status()) == Tally().add(batch).result()


def test_a_batch_read_under_an_older_catalog_is_refused(redis_url):
    old = Direct(redis_url)
    Direct(redis_url, {"checkout": {"arms": ["A", "B", "C", "D"]}}, old.config.namespace)
    assert old.run(*old.plan([impression("u", "D")])) == [0]


def test_shards_that_are_ahead_skip_what_they_have(redis_url):
    experiments = {f"e{i}": MINUTE for i in range(8)}
    batch = [*traffic(500, list(experiments)), b"junk"]
    crashed = Direct(redis_url, experiments, shards=4)
    crashed.store.run(crashed.plan(batch[:300])[0][:4])
    status = Direct(redis_url, experiments, crashed.config.namespace, 4).feed(batch).status()
    assert observed(status) == Tally().add(batch[:-1]).result()
    assert status.events.rejected == 1


def test_a_unit_is_remembered_for_the_window_and_then_forgotten(redis_url):
    direct = Direct(redis_url, {"checkout": MINUTE}).feed([impression("u"), conversion("nobody")])
    direct.wait_until(T0 + 120_000).feed([impression("u")], T0 + 120_000)
    events = direct.status().events
    assert (events.impression, events.duplicate, events.waiting) == (1, 1, 1)
    direct.wait_until(T0 + 130_000)
    assert direct.remembered() == 0
    events = direct.feed([impression("u")], T0 + 130_000).status().events
    assert (events.impression, events.waiting, events.unmatched) == (2, 0, 1)


@pytest.mark.parametrize("impression_first", [True, False])
def test_a_flood_of_conversions_on_one_unit_counts_once_in_bounded_space(
    redis_url, impression_first
):
    flood = [conversion("u", T0 + i) for i in range(500)]
    batch = [impression("u"), *flood] if impression_first else [*flood, impression("u")]
    direct = Direct(redis_url).feed(batch)
    assert observed(direct.status())[0] == {("checkout", "A"): (1, 1, 1)}
    assert len(max(direct.store.run([("HVALS", key) for key in direct.tables()]))[0]) < 500


def test_an_impression_keeps_its_whole_window_after_an_early_conversion(redis_url):
    direct = Direct(redis_url, {"checkout": MINUTE}).wait_until(T0).feed([conversion("u")])
    direct.feed([impression("u")], T0 + 124_000).wait_until(T0 + 180_000)
    events = direct.feed([conversion("u")], T0 + 180_000).wait_until(T0 + 900_000).status().events
    assert (events.conversion, events.unmatched, events.waiting) == (1, 1, 0)


def test_under_steady_traffic_units_live_from_one_to_two_memories(redis_url):
    direct, remembered = Direct(redis_url, {"checkout": MINUTE}), []
    for step in range(250):
        direct.feed([impression(f"u{step}")], T0 + step * 5000)
        remembered.append(direct.remembered())
    assert 25 <= min(remembered[60:]) < max(remembered[60:]) <= 52  # a memory is 25 steps


def test_compaction_shortens_a_ledger_and_changes_no_count(redis_url):
    batch = [impression(f"u{i}", "ABC"[i % 3], T0 + 1000 * i) for i in range(5000)]
    direct = Direct(redis_url).feed(batch)
    entries, before = direct.catalog.live, direct.status()
    (long,) = read_ledgers(direct.store, entries)
    Analysis(direct.store, compacting=True).update(entries, T0 + 5_000_000)
    (short,) = read_ledgers(direct.store, entries)
    assert len(short) < len(long) / 20
    assert direct.status() == before
