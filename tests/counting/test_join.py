"""The log and its owner, on real Redis."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from banditd.errors import Superseded
from banditd.publish.analysis import Analysis
from banditd.store.ledger import read_ledgers
from banditd.store.owned import Deposed
from tests.support.direct import T0, Direct
from tests.support.model import conversion, impression
from tests.support.oracle import Oracle, observed
from tests.support.rig import traffic

MINUTE = {"arms": ["A", "B", "C"], "window": "1m"}
ONE = {"checkout": MINUTE}
TWO = {"checkout": MINUTE | {"reward": "value"}, "ads": MINUTE | {"reward": "value"}}

units = st.sampled_from(["u1", "u2", "u3", "ü4"])
times = st.sampled_from([-5001, -5000, 0, 1, 30_000, 60_000, 60_001, 90_000]).map(T0.__add__)
names = st.sampled_from(list(TWO))
events = st.one_of(
    st.builds(impression, units, st.sampled_from("ABC"), times, names),
    st.builds(conversion, units, times, st.sampled_from([-2.5, 0, 1, 40]), names),
)


@settings(max_examples=100)
@given(
    st.lists(st.lists(events, min_size=1, max_size=12), min_size=1, max_size=6), st.integers(1, 3)
)
def test_counts_match_the_oracle_in_any_order_and_batching(redis_url, batches, shards):
    direct, oracle = Direct(redis_url, TWO, shards=shards), Oracle(TWO)
    for batch in batches:
        direct.feed(batch)
        oracle.add(batch)
    assert observed(direct.status()) == oracle.result()


def test_a_repeat_on_another_arm_is_a_conflict_and_the_first_stays(redis_url):
    status = (
        Direct(redis_url)
        .feed([impression("u", arm, T0 + i) for i, arm in enumerate("AAB")])
        .status()
    )
    assert (status.events.duplicate, status.events.conflict) == (1, 1)
    assert observed(status).arms == {("checkout", "A"): (1, 0, 0)}


def test_each_experiment_has_its_own_window(redis_url):
    windows = {"hour": "1h", "second": "1s", "minute": "1m"}
    direct = Direct(redis_url, {name: MINUTE | {"window": w} for name, w in windows.items()})
    direct.feed([impression("u", "B", T0, name) for name in windows])
    direct.feed([conversion("u", T0 + 2000, experiment=name) for name in windows])
    converted = {
        name: each.arms["B"].conversions for name, each in direct.status().experiments.items()
    }
    assert converted == {"hour": 1, "second": 0, "minute": 1}


def test_racing_readers_and_racing_owners_count_a_batch_once(redis_url):
    first, batch = Direct(redis_url, ONE), traffic(500)
    racers = [Direct(redis_url, ONE, first.config.namespace) for _ in range(8)]
    with ThreadPoolExecutor(8) as threads:
        appends = [threads.submit(racer.append, batch) for racer in racers]
        failures = [type(each.exception()) for each in appends if each.exception()]
        assert failures == [Superseded] * 7
        joins = [threads.submit(racer.join) for racer in [each.take_over() for each in racers]]
        failures = [type(each.exception()) for each in joins if each.exception()]
        assert failures == [Deposed] * 7
    assert observed(first.status()) == Oracle(ONE).add(batch).result()


def test_a_batch_read_under_an_older_catalog_is_refused(redis_url):
    old = Direct(redis_url)
    new = Direct(redis_url, {"checkout": {"arms": ["A", "B", "C", "D"]}}, old.config.namespace)
    with pytest.raises(Superseded):
        old.append([impression("u", "D")])
    events = new.feed([impression("u", "D")]).status().events
    assert (events.impression, events.rejected) == (1, 0)


@pytest.mark.parametrize("reached", [slice(2), slice(2, 4)])
def test_shards_that_are_ahead_skip_what_they_have(redis_url, monkeypatch, reached):
    experiments = {f"e{i}": MINUTE for i in range(8)}
    batch = [b"junk", *traffic(500, list(experiments))]
    crashed = Direct(redis_url, experiments, shards=4)
    run = crashed.store.run
    monkeypatch.setattr(crashed.store, "run", lambda commands: run(commands[reached]))
    assert 0 < crashed.append(batch[:300]).offset < len(batch)
    status = Direct(redis_url, experiments, crashed.config.namespace, 4).feed(batch).status()
    assert observed(status) == Oracle(experiments).add(batch[1:]).result()
    assert status.events.rejected == 1


def test_compaction_shortens_a_ledger_and_changes_no_count(redis_url):
    shown = [impression(f"u{i}", "ABC"[i % 3], T0 + 1000 * i) for i in range(5000)]
    direct = Direct(redis_url)
    for start in range(0, 5000, 100):
        direct.feed(shown[start : start + 100])
    entries, before = direct.catalog.live, direct.status()
    (long,) = read_ledgers(direct.store, entries)
    Analysis(direct.store, compacting=True).update(entries, T0 + 5_000_000)
    (short,) = read_ledgers(direct.store, entries)
    assert len(short) < len(long) / 20
    assert direct.status() == before
